#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <fulmen/callbacks/progress_line.hpp>

namespace fulmen::detail {

std::string ProgressLine::clock(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string ProgressLine::text(const Metrics& metrics, bool with_bar, std::size_t width) const {
  constexpr std::int64_t cells = 16;
  std::string line = title;
  if (total && with_bar) {
    const auto filled = static_cast<std::size_t>(*total > 0 ? std::min(done, *total) * cells / *total : 0);
    line += fmt::format(" [{:<{}}]", std::string(filled, '='), cells);
  }
  line += total ? fmt::format(" {}/{}", done, *total) : fmt::format(" {}", done);
  if (timed > 0 && seconds > 0) {
    const double rate = static_cast<double>(timed) / seconds;
    line +=
        rate >= 1 ? fmt::format("  {:.{}f} it/s", rate, rate < 100 ? 1 : 0) : fmt::format("  {:.1f} s/it", 1 / rate);
    line += total && done < *total ? fmt::format("  {} left", clock(static_cast<double>(*total - done) / rate))
                                   : fmt::format("  in {}", clock(seconds));
  }
  line.resize(std::min(line.size(), width));
  for (const auto& [name, value] : metrics) {
    const std::string entry = fmt::format("  {} {:.4g}", printable(name), value);
    if (line.size() + entry.size() <= width) line += entry;
  }
  return line;
}

}  // namespace fulmen::detail
