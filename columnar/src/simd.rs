//! Wider vector instructions, chosen at run time so that the binary stays portable.

/// Runs `kernel`, compiled for AVX2 where the processor has it. Only code that is inlined here
/// gains, so mark the closure `#[inline(always)]`.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn vectorized<R, F: FnOnce() -> R>(kernel: F) -> R {
    kernel()
}
