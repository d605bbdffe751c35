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
      export:
        add_to:
        - AA_nuclear
        - AB_nuclear
        - BB_nuclear
        nonnegative: false
        hidden:
          K_A: 0
          K_AB: 0
          K_B: 0
        inputs:
        - AA_nuclear
        - AB_nuclear
        - BB_nuclear
        - K_A
        - K_AB
        - K_B
        - A
        - B
        terms:
          A: k_K_A * K_A + k_K_AB * K_AB
          B: k_K_B * K_B + k_K_AB * K_AB
          K_A: -k_K_A * K_A
          K_AB: -k_K_AB * K_AB
          K_B: -k_K_B * K_B
    training:
      validation_times:
      - 2.5
      - 30
      - 100
      penalty:
      - 0.01
      - 30
      selection: likelihood
      two_stages: true
      mechanistic_starts: 50
    truth:
      parameters:
        k_epo_decay: 0.026982514033029
        k_dimerise: 15766.5070195731
        k_import_homo: 97749.3794024716
        k_import_hetero: 0.0163679184468
        k_export_homo: 0.006170228086381
        k_export_hetero: 1.00067973851508e-05
