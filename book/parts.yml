# Each part of the book, under the number of its first chapter.
chapters:
  1: I. Foundations
  4: II. Conjugate models
  9: III. Gradients
  13: IV. Richer approximations
  19: V. Modern generative models
  23: VI. Practice
  26: VII. Further methods
  32: VIII. Case studies

# The parts that follow. A page of the folder that is not listed comes last.
others:
  Appendices:
    folder: ""
    order: [jax, identities, plans, notation, glossary, bibliography]
  Experiments:
    folder: experiments
    order: [
      posteriordb, speed, accuracy, audit, calibration, ablation, scale, many, analysis, workflow, conjugate, streaming, gp,
      guides, svgd, propagation, modes, sbi, vae, networks, concrete, pretrained, features,
    ]
  Manual:
    folder: docs
    order: [
      from-svi, fit, workflow, densities, verdict, large, many, analysis, compare, plots, limits, devices, guides, estimators, conjugate,
      gaussian-processes, messages, generative, networks, language, simulators, format, measurements, building, contributing,
      architecture, writing,
    ]
  API reference:
    folder: reference
    order: [vibook]
