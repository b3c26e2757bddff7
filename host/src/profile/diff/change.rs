//! A change in weight, and whether chance in sampling can explain it.

use crate::profile::{Cost, View};

/// A change of at most this many standard deviations is noise. By chance, one unchanged function in
/// two thousand exceeds it.
const SIGNIFICANT_DEVIATIONS: f64 = 3.5;

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Change {
    pub old: u64,
    pub new: u64,
    pub change: i128,
    #[serde(skip)]
    pub(super) variance: f64,
}

impl Change {
    /// Between two counts that are not subject to noise.
    pub fn exact([old, new]: [u64; 2]) -> Self {
        Self { old, new, change: i128::from(new) - i128::from(old), variance: 0.0 }
    }

    pub fn size(self) -> f64 {
        self.change.abs() as f64
    }

    pub fn is_noise(self) -> bool {
        self.size() <= SIGNIFICANT_DEVIATIONS * self.variance.sqrt()
    }

    /// Whether `part` makes up another fraction of the new weight than of the old, beyond noise.
    /// This is the z-test of two proportions.
    pub(super) fn has_shifted(self, part: Self) -> bool {
        if self.old == 0 || self.new == 0 {
            return false;
        }
        let [old, new, old_part, new_part] =
            [self.old, self.new, part.old, part.new].map(|weight| weight as f64);
        let (period, pooled) = (self.variance / (old + new), (old_part + new_part) / (old + new));
        let variance = pooled * (1.0 - pooled) * period * (1.0 / old + 1.0 / new);
        (new_part / new - old_part / old).abs() > SIGNIFICANT_DEVIATIONS * variance.sqrt()
    }

    /// The share of the larger weight that has come or gone.
    pub(super) fn share(self) -> f64 {
        self.size() / self.old.max(self.new) as f64
    }

    /// How many times as many samples it would take to tell this change from noise.
    pub fn sampling_needed(self) -> f64 {
        SIGNIFICANT_DEVIATIONS.powi(2) * self.variance / self.size().powi(2)
    }
}

impl std::ops::AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        self.old = self.old.saturating_add(other.old);
        self.new = self.new.saturating_add(other.new);
        self.change += other.change;
        self.variance += other.variance;
    }
}

/// Sample counts are taken to follow a Poisson distribution, whose variance is its mean.
#[derive(Clone, Copy)]
pub struct Noise {
    /// For each view that has time off the CPU, the mean period of its other samples. A wait is
    /// measured and not sampled, so a long one is no sign of a long period.
    periods: [Option<f64>; 2],
}

impl Noise {
    pub fn of(views: [&View; 2]) -> Self {
        let period = |view: &View| {
            let is_wait = |metric: u16| view.profile.metrics[usize::from(metric)].kind.is_off_cpu();
            view.measure.metrics.iter().copied().any(is_wait).then(|| {
                let sampled = view.stacks.iter().filter(|stack| !is_wait(stack.metric));
                mean_period(sampled.map(|stack| stack.cost).sum())
            })
        };
        Self { periods: views.map(period) }
    }

    pub fn change(self, costs: [Cost; 2]) -> Change {
        let variances = costs.iter().zip(self.periods).map(|(cost, period)| {
            cost.weight as f64 * period.unwrap_or_else(|| mean_period(*cost))
        });
        Change { variance: variances.sum(), ..Change::exact(costs.map(|cost| cost.weight)) }
    }
}

/// Clamps `change` to the range from 0 to `bound`, which may be negative.
pub fn within(change: i128, bound: i128) -> i128 {
    change.clamp(bound.min(0), bound.max(0))
}

fn mean_period(cost: Cost) -> f64 {
    cost.weight as f64 / cost.samples.max(1) as f64
}
