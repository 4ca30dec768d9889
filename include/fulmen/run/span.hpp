#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include <fulmen/base/holders.hpp>

namespace fulmen {

/// Whose code a `Span` has timed.
enum class Section : std::uint8_t { loop, module, callback, accelerator };

/// A timed part of a run, as `on_span` gets it. Its strings last as long as the program.
struct Span {
  Section section;                              ///< `loop` covers waiting for data, backward and the update.
  std::string_view owner;                       ///< The class whose hook ran; empty for `loop`.
  std::string_view name;                        ///< The hook, or the part of the loop.
  std::chrono::steady_clock::time_point start;  ///< When it began.
  std::chrono::steady_clock::time_point end;    ///< When it ended.
  std::chrono::steady_clock::duration nested;   ///< The part of it that other spans took.
};

namespace detail {

inline thread_local Span* open_span = nullptr;
inline thread_local bool spans_muted = false;

}  // namespace detail

/// While it lives, this thread calls nobody's `on_span`. A strategy holds one on each thread of its own.
class [[nodiscard]] MutedSpans {
  detail::ScopedValue<bool> muted_{detail::spans_muted, true};
};

}  // namespace fulmen
