//! How one block's bytes depend on the size.

/// A size, and bytes at it.
pub type Point = (f64, f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    /// The constant, linear and square coefficients.
    Polynomial([f64; 3]),
    Power {
        through: Point,
        exponent: f64,
    },
}

/// Below this, growth between two points is taken for a line with a negative intercept.
const LEAST_BENT_EXPONENT: f64 = 1.5;
/// A volume grows with the cube of its side.
const STEEPEST_EXPONENT: f64 = 3.0;

impl Curve {
    pub fn constant(bytes: f64) -> Self {
        Self::Polynomial([bytes, 0.0, 0.0])
    }

    pub fn proportional(through: Point) -> Self {
        Self::Power { through, exponent: 1.0 }
    }

    /// `points` are in order of size. The curve goes through the last, and is exact if it goes through three and all.
    pub fn fit(points: &[Point]) -> (Self, bool) {
        let &[.., (x1, y1), (x2, y2)] = points else { return (Self::proportional(points[0]), false) };
        let slope = (y2 - y1) / (x2 - x1);
        let line = Self::Polynomial([y2 - slope * x2, slope, 0.0]);
        let exponent = (y2 / y1).ln() / (x2 / x1).ln();
        let power = Self::Power { through: (x2, y2), exponent: exponent.round().clamp(1.0, STEEPEST_EXPONENT) };
        let is_exact = |curve: &Self| points.len() > 2 && points.iter().all(|&(x, y)| (curve.at(x) - y).abs() < 0.5);
        // Some parabola goes through any three points, so it comes last.
        let candidates = [Some(line).filter(|_| slope >= 0.0), Some(power), Self::parabola(points)];
        match candidates.into_iter().flatten().find(is_exact) {
            Some(exact) => (exact, true),
            None if slope <= 0.0 => (Self::constant(y2), false),
            None if exponent < LEAST_BENT_EXPONENT || x2 < 1.25 * x1 && points.len() > 2 => (line, false),
            None => (power, false),
        }
    }

    /// Through the last three points, if a product of two sizes with small offsets could give it.
    fn parabola(points: &[Point]) -> Option<Self> {
        let &[.., (x0, y0), (x1, y1), (x2, y2)] = points else { return None };
        let (early, late) = ((y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1));
        let square = (late - early) / (x2 - x0);
        let linear = early - square * (x0 + x1);
        let constant = y0 - (linear + square * x0) * x0;
        (square > 0.0 && early > 0.0 && constant.abs() <= y0).then_some(Self::Polynomial([constant, linear, square]))
    }

    pub fn at(self, size: f64) -> f64 {
        match self {
            Self::Polynomial([constant, linear, square]) => constant + (linear + square * size) * size,
            Self::Power { through: (x, y), exponent } => y * (size / x).powf(exponent),
        }
    }

    pub fn times(self, factor: f64) -> Self {
        match self {
            Self::Polynomial(coefficients) => Self::Polynomial(coefficients.map(|it| it * factor)),
            Self::Power { through: (x, y), exponent } => Self::Power { through: (x, y * factor), exponent },
        }
    }

    pub fn is_constant(self) -> bool {
        matches!(self, Self::Polynomial([_, 0.0, 0.0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_1000(sizes: &[u32], bytes: impl Fn(u32) -> u32) -> (f64, bool) {
        let points: Vec<Point> = sizes.iter().map(|&size| (size.into(), bytes(size).into())).collect();
        let (curve, is_exact) = Curve::fit(&points);
        (curve.at(1000.0).round(), is_exact)
    }

    #[test]
    fn the_shapes_of_tensors_are_found_exactly() {
        let shapes: [fn(u32) -> u32; 6] =
            [|_| 4096, |n| 768 * n, |n| 40 * (n - 1), |n| 12 * n * n, |n| 4 * (n - 1) * (n + 7), |n| 2 * n * n * n];
        for bytes in shapes {
            assert_eq!(at_1000(&[2, 3, 4], bytes), (bytes(1000).into(), true));
            assert_eq!(at_1000(&[2, 3, 4, 100], bytes), (bytes(1000).into(), true));
        }
    }

    #[test]
    fn padded_sizes_follow_their_largest_points() {
        let (line, square) = (|n: u32| 64 * n.next_multiple_of(8), |n: u32| n.next_multiple_of(8).pow(2));
        assert_eq!(at_1000(&[2, 3, 4, 96, 128], line), (64_000.0, false));
        assert_eq!(at_1000(&[2, 3, 4, 96, 128], square), (1_000_000.0, false));
    }

    #[test]
    fn a_workspace_that_shrinks_is_not_taken_to_vanish() {
        assert_eq!(at_1000(&[2, 3, 4], |n| 9000 - 1000 * n), (5000.0, false));
    }
}
