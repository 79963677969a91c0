site_name: usjax
site_description: Ultrafast ultrasound in JAX
use_directory_urls: false # so that site/index.html opens from the disk
hooks: [docs/hooks.py]
exclude_docs: |
  draw.py
  hooks.py
  __pycache__/
watch: [README.md, usjax]
extra_css: [wide.css]

# The pages fetch nothing from the network: so no web fonts, and no repo_url, which asks GitHub for its stars.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false } # for `a, b: ...`
            docstring_section_style: list
            extensions: ["docs/hooks.py:FenceDoctests"]
            heading_level: 3
            line_length: 88
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Jobs:
      - Beamform your file: your-file.md
      - Enhance it: enhancing.md
      - Map blood flow: doppler.md
      - Train: training.md
      - Evaluate: evaluation.md
      - Train your own network: your-network.md
      - Track a cine: tracking.md
      - Strain in a beating heart: heart-strain.md
      - Use the loss in your own code: losses.md
      - Rerun the enhancement paper: paper.md
      - Rerun the speckle paper: speckle-paper.md
  - Topics:
      - Conventions: conventions.md
      - Commands: commands.md
      - File formats: formats.md
      - Verasonics: verasonics.md
      - Descriptors: descriptors.md
      - Buckets: buckets.md
      - Limits and bad input: limits.md
      - GPUs and TPUs: accelerators.md
      - Beamforming: beamforming.md
      - Simulation: simulation.md
      - Metrics: metrics.md
      - Datasets: datasets.md
      - The U-Net: unet.md
      - Speckle and nodes: speckle.md
      - The sector and privacy: privacy.md
  - Models and figures:
      - The shipped enhancer: enhancer-model.md
      - The shipped speckle classifier: speckle-model.md
      - Benchmarks: benchmarks.md
  - API reference:
      - Workflows: api/workflows.md
      - Acquisitions and grids: api/acquisition.md
      - Signals and images: api/images.md
      - Doppler: api/doppler.md
      - Files and pictures: api/files.md
      - Simulation: api/simulation.md
      - Enhancing and networks: api/enhancing.md
      - Losses and metrics: api/measures.md
      - Tracking: api/tracking.md
      - Training and evaluation: api/training.md
  - Project:
      - Architecture: architecture.md
      - Changelog: CHANGELOG.md
      - Licence: LICENSE.md
