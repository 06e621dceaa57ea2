site_name: Matchless
site_description: Exact assignment and optimal transport in linear memory, with a proof of optimality.
site_dir: build/site
# Plain file names let the site be read from disk, with no server.
use_directory_urls: false
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
watch: [src, examples, CHANGELOG.md]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  palette: {primary: blue grey, accent: deep orange}
  icon: {logo: material/vector-line}
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - Changelog: changelog.md
      - migrating.md
  - Guide:
      - matching.md
      - transport.md
      - studies.md
      - allocation.md
      - clustering.md
      - linkage.md
      - batches.md
      - gpu.md
      - command.md
      - files.md
      - tables.md
  - The four papers:
      - papers.md
      - permutations.md
      - quadratic.md
      - shapes.md
      - similarity.md
      - ordering.md
      - automata.md
  - How it works:
      - solver.md
      - architecture.md
  - Benchmarks:
      - benchmarks.md
