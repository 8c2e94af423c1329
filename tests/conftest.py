import os

# The matrices are small, and parallel test workers would fight over BLAS threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
