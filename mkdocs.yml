# `nox -s docs` builds this site. tools/site_pages.py adds the pages that are not files in docs/.
site_name: Ringloom
site_description: CKKS homomorphic encryption for Python and PyTorch
use_directory_urls: false  # The site can then be read straight from its folder.
hooks: [tools/site_pages.py]
watch: [README.md, CONTRIBUTING.md, SECURITY.md, core/src]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core/src]
          options:
            docstring_style: null
            heading_level: 2
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Overview: index.md
      - installing.md
      - getting-started.md
      - compiling.md
      - deploying.md
  - Running models:
      - examples.md
      - tables.md
      - scikit-learn.md
      - serving.md
      - clients-and-servers.md
      - multiparty.md
      - security.md
      - diagnosing.md
  - CKKS by hand:
      - concepts.md
      - parameters.md
      - arithmetic.md
      - circuits.md
      - bootstrap.md
      - programs.md
      - migrating.md
  - Speed and scale:
      - performance.md
      - gpus.md
      - memory.md
      - distributed.md
  - Reference:
      - Public names: api.md
      - compiler-reference.md
      - torch-operators.md
      - csv.md
      - saving.md
      - file-format.md
      - operators.md
  - Extending:
      - architecture.md
      - passes.md
      - writing-a-backend.md
      - plugin-contract.md
      - adding-an-operator.md
      - contributing.md
      - security-policy.md
