format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files:
  - model.xml
  observable_files:
  - observables.tsv
  measurement_files:
  - measurements.tsv
  condition_files:
  - conditions.tsv
extensions:
  semiquant_ext:
    version: 0.1.0
    required: true
    mappings:
      b:
        type: spline
        n_coefficients: null
        degree: 3
        smoothing: 0.0001
    noise: {}
    simulator:
      type: chain
