site_name: klrl
site_dir: build/site
use_directory_urls: false  # so that the built pages open without a server
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
watch: [README.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # fetch nothing from other hosts
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # read the source, so that klrl need not be built
            docstring_style: null
            filters: ["!^_", "^__call__$", "!^count$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - A first agent: tutorial-first-agent.md
      - A real plant: tutorial-tank.md
      - A fleet: tutorial-fleet.md
      - A table, with intervals: tutorial-table.md
      - A streaming GP: tutorial-stream.md
      - Fast primitives: tutorial-primitives.md
  - How to:
      - Train an agent:
          - agents.md
          - environments.md
          - troubleshooting.md
          - gp-dyna.md
          - kernel-pg.md
          - fitted-q.md
          - gp-sarsa.md
          - selection.md
      - Control a plant or a fleet:
          - real-plants.md
          - mpc.md
          - logs.md
          - export.md
          - lifelong.md
          - A library of policies: lifelong-policies.md
      - Regress and prune:
          - regression.md
          - scikit-learn.md
          - online-gp.md
          - kernels.md
          - fitting.md
          - KOMP, arrays and threads: primitives.md
          - lasso.md
          - compress.md
      - Extend klrl:
          - cython.md
          - extending.md
          - architecture.md
  - Results:
      - GPDyna: gp-dyna-results.md
      - Model-free agents: model-free-results.md
      - Speed: benchmarks.md
  - Reference:
      - glossary.md
      - platforms.md
      - command-line.md
      - file-format.md
      - api-agents.md
      - api-primitives.md
