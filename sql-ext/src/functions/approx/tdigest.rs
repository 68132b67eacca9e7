//! Dunning's merging t-digest, with Trino's parameters. Unlike DataFusion's, it does not
//! interpolate between single values, so the percentile of a small group is one of its values.

const COMPRESSION: f64 = 100.0;

/// Values are buffered up to this many, and then compressed half as much as at the end.
const CAPACITY: usize = 1260;

#[derive(Clone, Copy, Debug)]
pub struct Centroid {
    pub mean: f64,
    pub weight: f64,
}

#[derive(Clone, Debug)]
pub struct TDigest {
    min: f64,
    max: f64,
    centroids: Vec<Centroid>,
    is_compressed: bool,
    /// Passes alternate in direction, so that neither tail is favoured.
    is_backward: bool,
}

impl TDigest {
    pub const EMPTY: Self = Self {
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        centroids: Vec::new(),
        is_compressed: true,
        is_backward: false,
    };

    #[inline]
    pub fn add(&mut self, centroid: Centroid) {
        if self.centroids.len() >= CAPACITY {
            self.compress(2.0 * COMPRESSION);
        }
        self.centroids.push(centroid);
        self.min = self.min.min(centroid.mean);
        self.max = self.max.max(centroid.mean);
        self.is_compressed = false;
    }

    pub fn merge(&mut self, other: &Self) {
        if self.centroids.is_empty() {
            return self.clone_from(other);
        }
        other
            .centroids
            .iter()
            .for_each(|centroid| self.add(*centroid));
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    fn total_weight(&self) -> f64 {
        self.centroids.iter().map(|centroid| centroid.weight).sum()
    }

    fn compress(&mut self, compression: f64) {
        let total = self.total_weight();
        let normalizer = compression / (4.0 * (total / compression).ln() + 24.0);
        let max_share = |quantile: f64| quantile * (1.0 - quantile) / normalizer;
        self.centroids.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        if self.is_backward {
            self.centroids.reverse();
        }
        let (mut before, mut share_at_start) = (0.0, 0.0f64);
        self.centroids.dedup_by(|next, last| {
            let weight = last.weight + next.weight;
            let share_at_end = max_share(((before + weight) / total).min(1.0));
            let joins = weight <= total * share_at_start.min(share_at_end);
            if joins {
                last.mean += (next.mean - last.mean) * next.weight / weight;
                last.weight = weight;
            } else {
                before += last.weight;
                share_at_start = max_share(before / total);
            }
            joins
        });
        if self.is_backward {
            self.centroids.reverse();
        }
        self.is_backward = !self.is_backward;
    }

    /// The bounds, and then the compressed centroids, as pairs of doubles.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if !self.is_compressed {
            self.compress(COMPRESSION);
        }
        let centroids = self.centroids.iter().flat_map(|it| [it.mean, it.weight]);
        let numbers = [self.min, self.max].into_iter().chain(centroids);
        numbers.flat_map(f64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let numbers = bytes.as_chunks().0.as_chunks::<2>().0.iter();
        let mut pairs = numbers.map(|pair| pair.map(f64::from_le_bytes));
        let Some([min, max]) = pairs.next() else {
            return Self::EMPTY;
        };
        let centroids = pairs.map(|[mean, weight]| Centroid { mean, weight });
        Self {
            min,
            max,
            centroids: centroids.collect(),
            ..Self::EMPTY
        }
    }

    pub fn heap_size(&self) -> usize {
        self.centroids.capacity() * size_of::<Centroid>()
    }

    /// The value at a quantile of a compressed digest. A centroid stands at the middle of its
    /// weight, and the least and the greatest value each take a weight of one.
    pub fn value_at(&self, quantile: f64) -> f64 {
        let (first, last) = match self.centroids.as_slice() {
            [] => return f64::NAN,
            [only] => return only.mean,
            [first, .., last] => (first, last),
        };
        let total = self.total_weight();
        let rank = quantile * total;
        let between = |from: f64, to: f64, part: f64, whole: f64| from + part / whole * (to - from);
        if rank < 1.0 {
            return self.min;
        }
        if rank < first.weight / 2.0 {
            return between(self.min, first.mean, rank - 1.0, first.weight / 2.0 - 1.0);
        }
        if rank >= total - 1.0 {
            return self.max;
        }
        let mut left_rank = first.weight / 2.0;
        for (left, right) in self.centroids.iter().zip(&self.centroids[1..]) {
            let (left_half, right_half) = (left.weight / 2.0, right.weight / 2.0);
            let past = rank - left_rank;
            left_rank += left_half + right_half;
            if left_rank <= rank {
                continue;
            }
            return match (left.weight == 1.0, right.weight == 1.0) {
                (true, _) if past < left_half => left.mean,
                (_, true) if past >= left_half => right.mean,
                (true, _) => between(left.mean, right.mean, past - left_half, right_half),
                (_, true) => between(left.mean, right.mean, past, left_half),
                _ => between(left.mean, right.mean, past, left_half + right_half),
            };
        }
        between(
            self.max,
            last.mean,
            total - rank - 1.0,
            last.weight / 2.0 - 1.0,
        )
    }
}
