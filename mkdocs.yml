site_name: mammoth_dask
site_description: Data assimilation on xarray and Dask
use_directory_urls: false  # so that the site also opens from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: {icon: material/weather-night, name: Dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: {icon: material/weather-sunny, name: Light}

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - How-to:
      - An ocean model: ocean.md
      - WRF: wrf.md
      - Stations to maps: stations.md
      - A radar mosaic: radar.md
      - A swath to a level-3 map: swath.md
      - A groundwater model: groundwater.md
      - A filter of your own: own-filter.md
      - An external model: external-model.md
      - A global atmosphere: speedy.md
      - dask-gateway and object storage: cloud.md
      - Very many observations: large-tables.md
      - Choosing the settings: tuning.md
      - Warnings and errors: troubleshooting.md
      - Coming from other software: migrating.md
  - Explanation:
      - Programming model: model.md
      - Starting and scoring an ensemble: scoring.md
      - Ensembles in a cycle: ensembles.md
      - Time: time.md
      - How it works: how-it-works.md
      - Performance: performance.md
      - The paper: paper.md
  - Reference:
      - Methods: methods.md
      - Ensemble filters: filters.md
      - Instruments: instruments.md
      - Ready operators: operators.md
      - Parameters: parameters.md
      - Grids: grids.md
      - Files: files.md
      - Writing: writing.md
      - Cycling: cycling.md
      - Job files: jobs.md
      - The command: command.md
      - Clusters: clusters.md
      - Iterative MapReduce: iterate.md
      - API: api.md
      - Contributing: contributing.md

exclude_docs: live_docstrings.py

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            extensions: [docs/live_docstrings.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # some come in **keywords
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
