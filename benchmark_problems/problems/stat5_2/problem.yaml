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
    networks:
      dimer:
        derivative: AB
        inputs:
        - A
        - B
        - AA
        - AB
        - BB
        - AA_nuclear
        - AB_nuclear
        - BB_nuclear
        - epo
    training:
      validation_times:
      - 2.5
      - 30
      - 100
      penalty:
      - 0.01
      - 30
      selection: likelihood
    truth:
      parameters:
        k_epo_decay: 0.026982514033029
        k_dimerise: 15766.5070195731
        k_import_homo: 97749.3794024716
        k_import_hetero: 0.0163679184468
        k_export_homo: 0.006170228086381
        k_export_hetero: 1.00067973851508e-05
