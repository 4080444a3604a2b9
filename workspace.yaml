load_from:
  - python_module:
      module_name: definitions.defs
      location_name: demo
      working_directory: .
