# Opens the demo, which it simulates on first use. `travel-dagster ui PROJECT` opens any project.
load_from:
  - python_module:
      module_name: travel_dagster.assets.workspace
      location_name: travel-dagster
