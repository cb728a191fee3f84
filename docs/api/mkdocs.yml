# Builds the API reference into build/api: mkdocs build -f docs/api/mkdocs.yml
site_name: Point2Point API reference
docs_dir: pages
site_dir: ../../build/api
use_directory_urls: false  # Links then work without a web server.
strict: true  # A warning, such as a documented argument that does not exist, fails the build.
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            allow_inspection: false  # Parses the source without importing it.
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            show_submodules: true
