// Matsumoto and Nishimura's generator, a vector of words at a time.

using Word = std::uint32_t;
using Words = Vec<Word>;

/// Renews `count` words from `first` on, given those that lie `ahead` of them.
HWY_INLINE void twist_words(Word* first, const Word* following, const Word* ahead, Index count) {
  for (Index at = 0; at < count; at += lanes<Word>) {
    const Index some = filled<Word>(count - at);
    const Words next = load(following + at, some);
    const Words mixed = (load(first + at, some) & splat<Words>(0x8000'0000)) | (next & splat<Words>(0x7fff'ffff));
    const Words noise = hn::IfThenElseZero(hn::TestBit(next, splat<Words>(1)), splat<Words>(0x9908'b0df));
    store(first + at, load(ahead + at, some) ^ hn::ShiftRight<1>(mixed) ^ noise, some);
  }
}

HWY_INLINE void twist(Word* words) {
  constexpr Index ahead = 397;
  constexpr Index behind = Twister::size - ahead;
  twist_words(words, words + 1, words + ahead, behind);
  twist_words(words + behind, words + behind + 1, words, ahead - 1);
  twist_words(words + Twister::size - 1, words, words + ahead - 1, 1);
}

HWY_INLINE Words tempered(Words x) {
  x = x ^ hn::ShiftRight<11>(x);
  x = x ^ (hn::ShiftLeft<7>(x) & splat<Words>(0x9d2c'5680));
  x = x ^ (hn::ShiftLeft<15>(x) & splat<Words>(0xefc6'0000));
  return x ^ hn::ShiftRight<18>(x);
}

HWY_INLINE void take_words(Twister& twister, Word* out, Index count) {
  while (count > 0) {
    if (twister.used == Twister::size) twist(twister.words), twister.used = 0;
    const Index some = std::min(count, Twister::size - twister.used);
    out = std::copy_n(twister.words + twister.used, some, out);
    twister.used += some;
    count -= some;
  }
}

inline void draw_bernoulli(Twister& twister, std::uint64_t limit, float* out, Index count) {
  constexpr Index chunk = 1024;
  const Words high_limit = hn::Set(Tag<Word>{}, static_cast<Word>(limit >> 32U));
  const Words low_limit = hn::Set(Tag<Word>{}, static_cast<Word>(limit));
  std::array<Word, 2 * chunk> words{};
  for (; count > 0; count -= chunk, out += chunk) {
    const Index some = std::min(count, chunk);
    take_words(twister, words.data(), 2 * some);
    for (Index at = 0; at < some; at += lanes<Word>) {
      Words high;
      Words low;
      hn::LoadInterleaved2(Tag<Word>{}, words.data() + (2 * at), high, low);
      high = tempered(high) & splat<Words>(0x1f'ffff);
      auto is_below = high < high_limit;
      if (!hn::AllFalse(Tag<Word>{}, high == high_limit))
        is_below = hn::Or(is_below, hn::And(high == high_limit, tempered(low) < low_limit));
      store(out + at, hn::IfThenElseZero(hn::RebindMask(Tag<float>{}, is_below), splat<Vec<float>>(1)),
            filled<float>(some - at));
    }
  }
}
