//! Bob Jenkins's SpookyHash V2, with a seed of zero. No maintained crate has it.

const FILLER: u64 = 0xDEAD_BEEF_DEAD_BEEF;
const BLOCK: usize = 96;

/// The first 64 bits of the hash.
pub(super) fn spooky_hash(bytes: &[u8]) -> u64 {
    if bytes.len() < 2 * BLOCK {
        short(bytes)
    } else {
        long(bytes)
    }
}

/// Little-endian words, filled up with zeros.
fn words<const COUNT: usize>(bytes: &[u8]) -> [u64; COUNT] {
    let mut words = [0; COUNT];
    for (word, bytes) in words.iter_mut().zip(bytes.chunks(8)) {
        *word = bytes
            .iter()
            .rev()
            .fold(0, |word, byte| word << 8 | u64::from(*byte));
    }
    words
}

fn add(state: &mut [u64], words: &[u64]) {
    state
        .iter_mut()
        .zip(words)
        .for_each(|(sum, word)| *sum = sum.wrapping_add(*word));
}

fn short(bytes: &[u8]) -> u64 {
    let mut state = [0, 0, FILLER, FILLER];
    let (halves, rest) = bytes.as_chunks::<16>();
    for block in halves.chunks(2) {
        add(&mut state[2..], &words::<2>(&block[0]));
        for (step, turn) in [50, 52, 30, 41, 54, 48, 38, 37, 62, 34, 5, 36]
            .into_iter()
            .enumerate()
        {
            let [a, c, d] = [0, 2, 3].map(|offset| (step + offset) % 4);
            state[c] = state[c].rotate_left(turn).wrapping_add(state[d]);
            state[a] ^= state[c];
        }
        add(&mut state, &block.get(1).map_or([0; 2], |half| words(half)));
    }
    add(&mut state[3..], &[(bytes.len() as u64) << 56]);
    add(
        &mut state[2..],
        &if rest.is_empty() {
            [FILLER; 2]
        } else {
            words(rest)
        },
    );
    for (step, turn) in [15, 52, 26, 51, 28, 9, 47, 54, 32, 25, 63]
        .into_iter()
        .enumerate()
    {
        let [c, d] = [2, 3].map(|offset| (step + offset) % 4);
        state[d] ^= state[c];
        state[c] = state[c].rotate_left(turn);
        state[d] = state[d].wrapping_add(state[c]);
    }
    state[0]
}

fn long(bytes: &[u8]) -> u64 {
    let mut state: [u64; 12] = std::array::from_fn(|index| if index % 3 == 2 { FILLER } else { 0 });
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    for block in blocks {
        let data = words::<12>(block);
        for (a, turn) in [11, 32, 43, 31, 17, 28, 39, 57, 55, 54, 22, 46]
            .into_iter()
            .enumerate()
        {
            let [b, c, k, l] = [1, 2, 10, 11].map(|offset| (a + offset) % 12);
            state[a] = state[a].wrapping_add(data[a]);
            state[c] ^= state[k];
            state[l] = (state[l] ^ state[a]).wrapping_add(state[b]);
            state[a] = state[a].rotate_left(turn);
        }
    }
    add(&mut state, &words::<12>(rest));
    add(&mut state[11..], &[(rest.len() as u64) << 56]);
    for (step, turn) in [44, 15, 34, 21, 38, 33, 10, 13, 38, 53, 42, 54]
        .into_iter()
        .cycle()
        .take(36)
        .enumerate()
    {
        let [b, c, l] = [1, 2, 11].map(|offset| (step + offset) % 12);
        state[l] = state[l].wrapping_add(state[b]);
        state[c] ^= state[l];
        state[b] = state[b].rotate_left(turn);
    }
    state[0]
}
