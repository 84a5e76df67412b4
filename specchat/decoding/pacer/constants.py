"""Every number in the pacer's rules, with its reason.

Time is counted in plain passes of the target, and rates in tokens for each such pass.
`scripts/measure/pacer/ablation.py` shows what each rule earns.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PacerConstants:
    # The cost of a pass. Deviations are of the logarithm of its time.

    timing_noise: float = 0.09
    """The standard deviation of one timing, as seen on shared cores."""
    load_drift: float = 0.03
    """How far the machine's speed moves from one pass to the next."""
    width_drift: float = 0.002
    """How far one width's cost moves against the others'. It makes old timings count less."""
    load_change_between_runs: float = 0.3
    """A stored profile has the right shape, but the load has changed since."""
    change_between_bands: float = 0.05
    """How far a new band of context lengths may differ from the one that it is copied from."""
    first_band: int = 512
    """Tokens. Attention changes the curve's shape, so each doubling has a curve of its own."""
    settled_samples: int = 3
    """Timings before a cost is trusted. The first passes after loading often stall."""
    stall_deviations: float = 3
    """A timing this much quicker than unsettled ones shows that they were stalls."""
    quick_outlier: float = 3
    slow_outlier: float = 2
    """Deviations at which a timing is clipped. Noise only adds time, so slow ones count less."""
    optimism: float = 1.0
    """A width is priced at a lower confidence bound this far down, so that each gets measured."""
    unsettled_doubt_passes: float = 500
    most_unsettled_doubt: float = 0.5
    """Retry a width that has few timings: they may have been stalls."""
    first_token_cost: float = 0.3
    least_token_cost: float = 1 / 12
    """What a further token is assumed to cost, alone and in a batch, before any is timed."""
    untried_discount: float = 0.6
    wide_untried_discount: float = 0.85
    wide_draft: int = 8
    """An untried width is priced below its extrapolation, less so where a trial costs much."""
    tile: int = 4
    """llama.cpp's own routines take this many tokens at once, so a multiple may be cheaper."""
    padding_cost: float = 0.99
    """An untried multiple just above a batch is assumed cheaper than it, so that it gets tried."""
    baseline_rounds: float = 96
    """Rounds after which a plain pass is timed again, since all prices are relative to it."""
    rewind_gain: float = 0.1
    """The weight of each new timing of a recurrent model's rollback."""
    reshaping_passes: int = 2
    """After a change of width on CUDA: one builds the graph, and the next captures it."""
    least_reshaping: float = 0.15
    """A change of width that costs less is made freely, and counts as part of the pass."""

    # The cost of a draft model.

    assumed_step: float = 1.2
    assumed_read: float = 0.2
    """Until they are timed: a step and a further token, against the model's share of the bytes.
    Reading is priced low for a processor, so that the first reply times it."""
    step_tokens: int = 4
    """A call that reads up to this many tokens times a step, and a longer one times reading."""
    least_step_gain: float = 0.05
    """The weight of a step's new timing."""
    assumed_read_tokens: int = 16
    most_read_tokens: int = 150
    """A timing of reading counts by its tokens, against this many at first and at most."""
    draft_error_range: tuple[float, float, float] = (-0.7, 0.5, 3)
    """A timing's relative error is clipped to the first two, or to the third while unsettled."""
    price_decay: float = 0.95
    """A step's price falls by this each time that it keeps the model from being tried."""

    # The chance that a guess is accepted.

    prior_weight: float = 60
    """A drafter's own estimate counts as this many outcomes."""
    record_memory: float = 400
    """Outcomes that the record of one kind of guess remembers."""
    novelty_outcomes: float = 5
    """After this many, a kind of guess counts as half known."""
    reply_variance: float = 0.08
    novel_variance: float = 0.6
    """Of log odds: how far a reply may differ from the record, and an unknown drafter too."""
    reply_drift: float = 0.002
    reply_fade: float = 0.998
    """For each outcome: a reply's character changes, as when prose gives way to code."""
    safe_prior: float = 0.55
    """Guesses above it are calibrated apart: a text can repeat words, but not sentences."""
    forced_prior: float = 0.999
    """Of a token that a grammar forces. It is below 1 only to keep its odds finite."""
    forced_text_prior: float = 0.85
    """For the end of a forced text, which the model may write as part of a longer token."""
    opposed_discount: float = 1 / 3
    """Where lookup and the model disagree, lookup keeps this share of its chance."""
    least_reach: float = 0.01
    """Lookup's guesses beyond this are not priced, since no pass is cheap enough for them."""

    # Whether a draft model is worth running.

    assumed_acceptance: float = 0.72
    assumed_guesses: int = 3
    """At the start of a reply, a good draft model's acceptance counts as this many guesses."""
    least_health_gain: float = 0.03
    """The weight of a guess late in a reply."""
    outcome_share: float = 0.3
    """Of the outcome, which is the quicker sign, against the calibrated chance, the steadier."""
    hopeless_misses: float = 12
    misses_on_trial: int = 3
    """This many in a row pause a model, however confident it is; and this many pause it again."""
    least_saving: float = 0.02
    """The share of time that a draft model must promise to save."""
    useless_acceptance: float = 0.2
    verdict_fade: float = 0.8
    """A model that did worse than this lately starts a reply paused. Each reply fades that."""
    first_pause: int = 16
    pause_growth: int = 4
    longest_pause: int = 512
    """Tokens. Exponential backoff keeps the trials of a useless model cheap."""

    # Catching up: what a draft model may read before it guesses.

    free_catch_up: float = 0.25
    """A catch-up that costs less than this needs no budget."""
    catch_up_share: float = 0.1
    window_share: float = 0.2
    """Of the expected saving: for reading, or for the shortest window once the reply goes on."""
    shortest_window: int = 48
    """Tokens of context that a draft model needs to be of use."""
    sentence: int = 24
    longest_sentence: int = 72
    """Tokens. Many replies end with their first sentence, so a catch-up must pay within it."""
    shortest_reply: int = 3
    quick_repayment: float = 8
    """Tokens. A catch-up that is repaid within eight waits only for a reply's first three."""
    guarded_reply: int = 32
    poor_acceptance: float = 0.5
    risked_share: float = 0.03
    """Even with so poor a draft, a catch-up may cost a reply this long no more than this share."""
    assumed_reply: float = 150
    """Tokens expected of a reply that goes past its first sentence."""

    # Choosing a round's width.

    look_ahead: tuple[int, ...] = (1, 2, 3, 5, 7)
    """One more step may not pay where several do, so these numbers of steps are priced."""
    least_rate: float = 1.12
    """A draft that only breaks even on average would make half the replies slower."""
    sustained_share: float = 0.95
    """Of the best rate in sight. Later rounds seldom reach all of it."""


PACER = PacerConstants()
