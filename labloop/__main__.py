"""`python -m labloop`, for when the scripts folder is not on the path."""

from labloop.cli.app import main

if __name__ == "__main__":
    main()
