#pragma once

// What a function has called, in a form that can be compared with another run. That shows what its own code does with
// sizes and counters, which no rule can know.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/export/recording.hpp>

namespace fulmen::detail::graph {

inline std::string name_of(const Call& call) { return call.op ? name_of(*call.op) : "torch::autograd::grad"; }

[[noreturn]] inline void refuse_dependence(std::string_view origin) {
  refuse("{} depends on a size in a way that cannot be followed, or on something that changes from call to call",
         origin);
}

class Outline {
 public:
  /// By call and argument, the numbers that follow from sizes.
  std::map<std::pair<std::size_t, std::size_t>, Size> formulas;

  explicit Outline(const Recording& recording)
      : path_{recording.step().path}, outputs_(recording.outputs().begin(), recording.outputs().end()) {
    for (const Input& input : recording.step().inputs.all().subspan(recording.inputs().size())) {
      const std::string_view bytes{reinterpret_cast<const char*>(input.data()),
                                   static_cast<std::size_t>(input.extent.bytes)};
      weights_[input.handle] = fmt::format("{}#{}", input.tensor.sizes().vec(), std::hash<std::string_view>{}(bytes));
    }
  }

  [[nodiscard]] const Path& path() const { return path_; }

  /// The first operation in which the two differ, with the values that their symbols have now.
  [[nodiscard]] std::optional<std::string> difference_from(const Outline& other) const {
    const std::vector<Line> own = lines();
    const std::vector<Line> others = other.lines();
    const auto [first, second] = std::ranges::mismatch(own, others);
    if (first == own.end()) return std::nullopt;
    return first + 1 != own.end() ? first->name : second->name;
  }

 private:
  struct Line {
    std::string name, rest;

    friend bool operator==(const Line&, const Line&) = default;
  };

  [[nodiscard]] std::vector<Line> lines() const {
    std::unordered_map<std::size_t, std::string> names = weights_;  // by handle
    std::vector<Line> all;
    for (std::size_t i = 0; i < path_.size(); ++i) {
      const Call& call = *path_[i];
      if (call.is("contiguous")) {  // with a size of 1, the code may not even call it
        names[call.results[0].tensors[0]] = std::string{names[call.arguments[0].tensors[0]]};
        continue;
      }
      std::ostringstream rest;
      for (std::size_t k = 0; k < call.arguments.size(); ++k) {
        const Argument& argument = call.arguments[k];
        const auto formula = formulas.find({i, k});
        rest << (formula == formulas.end()
                     ? argument.present_value()
                     : with_type_of(argument.value, static_cast<double>(formula->second.value())));
        for (const std::size_t handle : argument.tensors) rest << ' ' << names[handle];
        rest << ',';
      }
      for (std::size_t k = 0; k < call.made.size(); ++k) {
        names[call.first_made + k] = fmt::format("{}.{}", all.size(), k);
        rest << c10::IntArrayRef{call.made[k].meta.layout.sizes.values()};
      }
      all.push_back({name_of(call), rest.str()});
    }
    Line& last = all.emplace_back(Line{"the function's result", ""});
    for (const std::size_t handle : outputs_) last.rest += names[handle] + ',';
    return all;
  }

  Path path_;
  std::vector<std::size_t> outputs_;
  std::unordered_map<std::size_t, std::string> weights_;
};

/// Runs the function twice, and refuses it unless it does the same both times.
inline void run_repeatably(Recording& recording, const Forward& forward, const Tensors& inputs) {
  recording.run(forward, inputs);
  const Outline first{recording};
  recording.run(forward, inputs);
  if (const auto origin = first.difference_from(Outline{recording})) refuse_dependence(*origin);
}

}  // namespace fulmen::detail::graph
