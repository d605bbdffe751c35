format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files:
  - model.xml
  condition_files:
  - conditions.tsv
  observable_files:
  - observables.tsv
  measurement_files:
  - measurements.tsv
extensions:
  semiquant_ext:
    version: 0.1.0
    required: true
    mappings:
      blot:
        type: spline
        per: gel
      elisa:
        type: hill
        exponent: 1
      spots: affine
      intensity:
        type: affine
        offset: false
    noise:
      elisa:
        type: student_t
        dof: 4
      spots: negative_binomial
    transforms:
      shares:
      - peak
    constraints:
    - elisa at 20 > elisa at 240 confidence 0.98 tolerance 2
    - blot > 50 once between 0, 60 weight 1
