//! Wider vector instructions, chosen at run time so that the binary stays portable.

/// Runs `kernel`, compiled for AVX2 where the processor has it. Only code that is inlined here
/// gains, so mark the closure `#[inline(always)]`.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn vectorized<R, F: FnOnce() -> R>(kernel: F) -> R {
    kernel()
}

/// The least and the greatest of `values`.
#[inline(always)]
pub fn bounds<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    let first = *values.first()?;
    Some(vectorized(
        #[inline(always)]
        || {
            let (mut min, mut max) = (first, first);
            for value in values {
                (min, max) = (min.min(*value), max.max(*value));
            }
            (min, max)
        },
    ))
}
