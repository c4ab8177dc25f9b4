"""Every threshold of the default fit, with its reason. None is an option: a fit needs no tuning."""

# Dimensions

FEW = 16
"""Up to here a Gaussian's mean is a typical point, so the tails are probed from it."""
SEVERAL = 32
"""So many coordinates can be treated one by one, or as a dense block, at no cost that matters."""
CHEAP_DENSE = 192
"""Up to here an eigendecomposition costs less than a step's gradients."""
DENSE_LIMIT = 700
"""The largest dense system to solve at each step: beyond, its cubic cost rules the fit."""

# Work, counted in the numbers that one evaluation of the model reads, and memory

TINY_WORK = 1500
"""Calling compiled code costs more than running it, so it is not worth optimising."""
LARGE_WORK = 200_000
"""An evaluation leaves the CPU's cache, and can repay a second compilation or a GPU's."""
MANY_ROWS = 10_000
"""From here devices share the rows; below, the chains."""
DEVICE_WORK = 500_000_000
"""What one accelerator computes in one call, which bounds its batch of points."""
CHUNK = 2_000_000
"""Numbers in a temporary array: large enough to hide Python's overhead, and only 16 MB."""
PADDING = 20_000
"""Rows of padding, over many data sets, that cost their fits as much as a compilation."""
FEWEST_STACKED = 16
"""Data sets whose own fits cost as much as compiling for them all, side by side."""
BATCH = 16
"""Points in one call on a CPU, and so HMC's chains. Fewer would not repay the call."""

# Optimisation

NARROW = 0.02
"""The first Gaussian's sd. It is safe near a wall, and each step can widen it fourfold."""
NEAR_INIT = 100.0
"""The precision with which a plain density's non-centred arrays start at ``init``: an sd of 0.1."""
FLATTEST = 1 / 16
"""The floor on whitened curvature, which is what limits a step to that fourfold."""
WIDEST = 1e30
"""A standard deviation that no proper posterior has."""
MOST_STEPS = 400
"""Of an ascent that must converge, and of a trajectory. Only a failure takes so many."""
SHORT_CLIMB = 40
"""Steps of an ascent that only has to come near its optimum."""
LBFGS_MEMORY = 8
"""Past moves from which L-BFGS learns curvature; 3 to 20 is usual (Nocedal and Wright)."""
MOST_TRIES = 8
"""Of any search that stops by itself once it gains nothing: for layers, modes or settings."""
ELBO_NOISE = 0.5
"""Nats by which an estimate from a few draws may err, so a smaller difference means nothing."""

TRAINING_BUDGET = 1e10
"""Work in one run of a pure method: of the order of ten seconds on one core."""
CHEAP_CHECK = 1e9, 40_000
"""The work, and the gradients, that a pure method may spend on its verdict: about a second."""

# What counts as part of the posterior

SCAN_WORK = 500_000_000
"""For resolving one rugged coordinate, about a second. A first scan of all may take a sixteenth."""
MOST_MODES = 12
"""That are sampled one by one, each at a fit's cost: three labels' orders, twice over."""
MOST_PEAKS = 64
"""Of groups' own modes, which are summed out. Each adds a gradient's cost to every gradient."""
BULK = 3.5
"""Standard deviations that hold all but about a two-thousandth of a Gaussian coordinate."""
NEGLIGIBLE_MASS = 0.001
"""The share of the posterior that may be missed: in a mode, a tail, or where paths diverge."""
MOST_CUT = 0.01
"""Mass beyond the furthest draw that moves a 90% interval. At half of it, HMC tries again."""
NEGLIGIBLE_NATS = 25.0
"""A fall in the log density, or a rise in a path's energy, that nothing is likely to make up."""
DISTANCES = (4.5, 8, 16, 40, 150, 1e3, 1e5)
"""In sds, where tails are probed. The first two find exponential ones; the rest, polynomial."""

# Importance sampling

LEAST_SAMPLE = 256
"""Draws from which weights can be judged, or a transport learned."""
LEAST_RELATIVE_ESS = 0.6
"""Below it, resampling repeats too many draws, and HMC costs little more."""
LEAST_T_SHARE = 0.3
"""The same for Student's t, which spends about a third of its draws on tails that are empty."""
EXACT_RELATIVE_ESS = 0.92
"""Above it the weights are nearly equal, so their Pareto shape is only noise."""
MOST_MISFIT = 1.5
"""The variance of a surrogate's log weights at which a fifth of its draws count."""

# Transports

LEAST_GAIN = 0.05
"""By which a layer must lower the root Fisher divergence: about that figure's sampling error."""
MILD_MISFIT = 1.25
"""A root Fisher divergence under which HMC takes two or three steps: too few to repay a search."""
TAIL_AMOUNTS = (0, 0.1, 0.2, 0.35, 0.6, 1, 2)
"""The tail map's choices, in steps fine enough that the next would change HMC's cost little."""
WIDENING = 4.0
"""A rise in a log scale after which its effects' prior hardly holds them: a factor of 55."""

# Hamiltonian Monte Carlo

ROUND = 16
"""States kept from each chain in one round: enough to settle a step size on many chains."""
STIFF = 4.0
"""An energy error so large that the path is rejected 98% of the time. It is tried again,"""
FINER = 3
"""in steps so many times shorter, which are stable under nine times the curvature."""
ACCEPTANCE = (0.9, 0.96, 0.99, 0.998)
"""The rate to aim at, after each attempt that diverged. Each about halves the step."""
PATH_LENGTH = (1, 1, 1.5, 2.25, 3.4, 5)
"""In quarter turns, after each attempt that mixed slowly. First a new transport is tried alone."""
GRADIENT_BUDGET = 3.7e9
"""Work for each chain after which HMC gives up: a count, so that a seed fixes the result."""
HOPELESS = 0.5
"""The share of the least ESS under which a forecast ends a run. A forecast may err twofold."""

# Time limits

FINISHING_SHARE = 0.1
"""Of a time limit, for mapping draws to the model's sites: half of the overshoot allowed."""

# The verdict on Markov chains

WANTED_ERROR = 1 / 30
"""Monte Carlo error to aim at, in sds: 900 effective draws, and under a quarter of 0.15 sd."""
MOST_DRAWS = 2**16
"""That a fit takes by itself, when an interval ends in a thin tail: half a megabyte a scalar."""
LEAST_ESS = 400
"""Below it, R-hat and the ESS itself cannot be trusted (Vehtari et al., 2021)."""
MOST_RHAT = 1.05
"""Short chains that have mixed exceed the usual 1.01 by chance, in one of many coordinates."""
