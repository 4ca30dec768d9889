#pragma once

#include <cfenv>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fulmen::detail::graph {

/// While it lives, this thread's floating-point arithmetic does not trap, and afterwards its flags are as they were.
/// A kernel computes on lanes and branches whose results it then drops, so what it raises says nothing.
class [[nodiscard]] QuietFloats {
 public:
  QuietFloats(const QuietFloats&) = delete;
  QuietFloats& operator=(const QuietFloats&) = delete;

#ifdef __x86_64__  // <cfenv> would save the x87 unit too, which takes longer than a small layer
  QuietFloats() : before_{_mm_getcsr()} {
    if ((before_ & _MM_MASK_MASK) != _MM_MASK_MASK) _mm_setcsr(before_ | _MM_MASK_MASK);
  }
  ~QuietFloats() {
    if (_mm_getcsr() != before_) _mm_setcsr(before_);
  }

 private:
  unsigned before_;
#else
  QuietFloats() { std::feholdexcept(&before_); }
  ~QuietFloats() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
#endif
};

}  // namespace fulmen::detail::graph
