# The manual as a site: `zensical serve`, or `zensical build --strict`.
site_name: labloop
site_dir: build/site
use_directory_urls: false  # So that the pages open from a disk too.

theme:
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]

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
  - Start:
      - index.md
      - tutorial.md
      - own-model.md
      - python.md
      - own-law.md
      - fit.md
  - Describe an experiment:
      - study-file.md
      - photon-studies.md
      - titration.md
      - spectra.md
      - anisotropy.md
      - temperature.md
      - hypotheses.md
      - quantities.md
      - noise.md
      - files.md
      - petab.md
  - Try it first:
      - dry-runs.md
      - rehearsal.md
  - Connect a rig:
      - instruments.md
      - spectrometer.md
      - turnkey.md
      - first-night.md
      - adding-a-driver.md
  - Run:
      - running.md
      - by-hand.md
      - plates.md
      - watching.md
      - alerts.md
  - Use the result:
      - results.md
      - verify-and-profile.md
  - The method:
      - stopping.md
      - design.md
      - estimators.md
      - inference.md
      - photon-model.md
  - figures.md
  - Reference:
      - api.md
      - journal.md
      - messages.md
      - architecture.md
