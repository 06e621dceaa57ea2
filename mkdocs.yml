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
            extensions: [docs/tools/docstrings.py]
            filters: ["!^_"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - install.md
      - tutorials/pair.md
      - tutorials/transport.md
      - tutorials/study.md
      - tutorials/allocate.md
      - tutorials/link.md
      - tutorials/training.md
      - migrating.md
      - examples.md
      - changelog.md
  - Guide:
      - matching.md
      - transport.md
      - studies.md
      - study-designs.md
      - study-examples.md
      - allocation.md
      - clustering.md
      - linkage.md
      - batches.md
      - losses.md
      - tables.md
      - command.md
      - files.md
      - gpu.md
  - The four papers:
      - papers.md
      - permutations.md
      - quadratic.md
      - graphs.md
      - alignment.md
      - shapes.md
      - similarity.md
      - similarity-training.md
      - ordering.md
      - ordering-experiments.md
      - automata.md
      - spectral.md
  - How it works:
      - solver.md
      - certificate.md
      - glossary.md
      - architecture.md
  - API reference:
      - api/assignment.md
      - api/transport.md
      - api/batches.md
      - api/studies.md
      - api/clustering.md
      - api/linkage.md
      - api/permutation.md
      - api/quadratic.md
      - api/shapes.md
      - api/similarity.md
      - api/ordering.md
      - api/automata.md
      - api/files.md
      - api/plots.md
      - api/types.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/assignment.md
      - benchmarks/vectors.md
      - benchmarks/transport.md
      - benchmarks/hard-cases.md
      - benchmarks/small.md
      - benchmarks/startup.md
      - benchmarks/gpu.md
      - benchmarks/tables.md
      - benchmarks/studies.md
      - benchmarks/examples.md
      - benchmarks/clustering.md
      - benchmarks/linkage.md
      - benchmarks/quadratic.md
      - benchmarks/permutations.md
      - benchmarks/shapes.md
      - benchmarks/similarity.md
      - benchmarks/ordering.md
      - benchmarks/automata.md
