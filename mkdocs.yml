# The manual as a site: `zensical serve`, or `zensical build --strict`.
site_name: labloop
site_dir: build/site
use_directory_urls: false  # So that the pages open from a disk too.

theme:
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]

extra_css: [site.css]

validation:
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      relaxed_headers: true  # A block may name the file that the tests save it as.
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            inherited_members: false
            # The signatures have the types, so the docstrings do not repeat them.
            docstring_options: { warn_missing_types: false }

nav:
  - index.md
  - tutorial.md
  - glossary.md
  - figures.md
  - How to:
      - how-to/fit.md
      - how-to/own-model.md
      - how-to/by-hand.md
      - how-to/photon-study.md
      - how-to/dye-studies.md
      - how-to/own-decay-model.md
      - how-to/petab.md
      - how-to/python.md
      - how-to/rehearse.md
      - how-to/connect.md
      - how-to/first-night.md
      - how-to/run.md
      - how-to/results.md
      - how-to/add-a-driver.md
  - Reference:
      - reference/commands.md
      - reference/study-file.md
      - reference/models.md
      - reference/photon-studies.md
      - reference/instruments.md
      - reference/spectrometer.md
      - reference/devices.md
      - reference/simulation.md
      - reference/files.md
      - reference/fit.md
      - reference/journal.md
      - reference/messages.md
      - reference/api.md
  - Method:
      - method/stopping.md
      - method/design.md
      - method/inference.md
      - method/photon-model.md
  - developers.md
