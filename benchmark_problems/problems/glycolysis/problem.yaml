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
      atp_use:
        add_to: A3
    simulator:
      type: jax
      solver: explicit
    truth:
      parameters:
        J0: 2.5
        k1: 100.0
        K1: 0.52
        k2: 6.0
        N: 1.0
        k3: 16.0
        A: 4.0
        k4: 100.0
        k6: 12.0
        kappa: 13.0
        phi: 0.1
        k_ex: 1.8
      terms:
        A3: -(1.28 * A3)
      until: 5
