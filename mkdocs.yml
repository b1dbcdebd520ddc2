site_name: probmech
site_description: How much irrationality does a mechanism survive?
use_directory_urls: false # so that the site can be read from a folder

theme:
  name: readthedocs
  highlightjs: false # it loads from the internet; Pygments colours the code at build time
  navigation_depth: 3
extra_css: [style.css]

nav:
  - Contents: index.md
  - Modelling:
      - Concepts: concepts.md
      - Declaring: declaring.md
      - Roles and crowds: crowds.md
      - JAX habits: jax.md
      - Extending: extending.md
  - Questions:
      - Solvers: solvers.md
      - Deviations: deviations.md
      - The worst case: worst-case.md
      - Looking at a margin: margins.md
      - Sweeps: sweeps.md
      - Designing a mechanism: design.md
      - Fitting to data: fitting.md
      - Tables of observed play: tables.md
      - The chance of being safe: uncertainty.md
      - Allocation: allocation.md
  - Catalogue:
      - Agents: catalogue/agents.md
      - Auctions: catalogue/auctions.md
      - School choice: catalogue/matching.md
      - Voting: catalogue/voting.md
      - Peer prediction: catalogue/peer-prediction.md
      - Procurement: catalogue/procurement.md
      - Matrix games, double auctions and juries: catalogue/games.md
  - Reference:
      - Results: results.md
      - Command line: cli.md
      - The paper: paper.md
      - Performance: performance.md
      - Limits: limits.md
      - API: api.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_style: friendly
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            separate_signature: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
