#pragma once

// What a graph requires of its inputs.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/formats/pt2/archive.hpp>
#include <fulmen/formats/pt2/formula.hpp>

namespace fulmen::detail::pt2 {

class Inputs {
 public:
  struct Dimension {
    std::int64_t size = 0;
    std::optional<Formula> formula{};  ///< Of a free one, in one symbol.
  };
  struct Input {
    std::string name;
    c10::ScalarType type;
    std::vector<Dimension> dimensions{};
  };

  std::vector<Input> all;

  void add(const std::string& name, const Json& meta) {
    Input& input = all.emplace_back(Input{printable(name), dtype_in(meta.at("dtype"))});
    for (const Json& size : items_in(meta.at("sizes"))) {
      const auto [kind, value] = Choice::in(size);
      Dimension& dimension = input.dimensions.emplace_back();
      if (kind == "as_int") {
        dimension.size = integer_in(value);
        continue;
      }
      dimension.formula = Formula::parsed(text_in(value.at("expr_str")));
      if (!dimension.formula || dimension.formula->variables.size() != 1)
        file_failure(fmt::format(
            "a size of its input '{}' is no multiple of one free dimension. Give it a Dim of its own", input.name));
    }
  }

  /// Call it after all inputs are added.
  void read_conditions(const Json& model) {
    for (const auto& [symbol, range] : model.at("range_constraints").items()) {
      const auto bound = [&range = range](const char* name, std::int64_t otherwise) {
        return range.at(name).is_null() ? otherwise : integer_in(range.at(name));
      };
      // PyTorch traces as if no size were 0 or 1, and lets the graph run on those all the same.
      ranges_[symbol] = {bound("min_val", 0) <= 2 ? 0 : bound("min_val", 0),
                         bound("max_val", std::numeric_limits<std::int64_t>::max())};
    }
    for (const Json& text : model.value("guards_code", Json::array())) {
      std::optional<Formula> formula = Formula::parsed(text_in(text));
      if (!formula) continue;
      Guard guard{printable(text_in(text)), *std::move(formula)};
      for (const auto& [name, dim] : guard.formula.variables) {
        const auto input = std::ranges::find(all, name, &Input::name);
        if (input != all.end() && dim < input->dimensions.size() && dim)
          guard.places.emplace_back(input - all.begin(), *dim);
      }
      if (guard.places.size() == guard.formula.variables.size()) guards_.push_back(std::move(guard));
    }
  }

  void check(std::span<const at::Tensor> given) const {
    if (given.size() != all.size()) {
      std::vector<std::string> names;
      names.reserve(all.size());
      for (const Input& input : all) names.push_back(input.name);
      misconfigured("[ExportedModule] the model takes the inputs ({}), but got {}.", fmt::join(names, ", "),
                    given.size());
    }
    std::map<std::string_view, Binding> symbols;
    for (std::size_t i = 0; i < all.size(); ++i) check(all[i], given[i], symbols);
    for (const Guard& guard : guards_) {
      std::vector<std::int64_t> sizes;
      sizes.reserve(guard.places.size());
      for (const auto& [input, dim] : guard.places) sizes.push_back(given[input].sizes()[dim]);
      if (guard.formula(sizes) == 0 && std::ranges::all_of(sizes, [](std::int64_t size) { return size >= 2; }))
        misconfigured("[ExportedModule] the model was exported for inputs with {}, but there the sizes are {}.",
                      guard.text, sizes);
    }
  }

 private:
  struct Guard {
    std::string text;
    Formula formula;
    std::vector<std::pair<std::size_t, std::size_t>> places{};  // an input and a dimension for each variable
  };
  struct Binding {
    std::int64_t value;
    const Input* input;
  };

  void check(const Input& input, const at::Tensor& tensor, std::map<std::string_view, Binding>& symbols) const {
    const auto refuse = [&](const std::string& wanted) {
      misconfigured("[ExportedModule] the input '{}' must have {}, but its shape is {}.", input.name, wanted,
                    tensor.sizes().vec());
    };
    if (!tensor.defined()) misconfigured("[ExportedModule] the input '{}' is an undefined tensor.", input.name);
    if (tensor.dim() != std::ssize(input.dimensions)) refuse(fmt::format("{} dimensions", input.dimensions.size()));
    for (std::size_t d = 0; d < input.dimensions.size(); ++d) {
      const auto& [fixed, formula] = input.dimensions[d];
      const std::int64_t size = tensor.sizes()[d];
      if (!formula && size != fixed)
        refuse(fmt::format("{} in dimension {}, unless that is named in dynamic_shapes", fixed, d));
      if (!formula) continue;
      const double base = (*formula)({0});
      const double factor = (*formula)({1}) - base;
      const double exact = (static_cast<double>(size) - base) / factor;
      if (!std::isfinite(exact) || exact != std::floor(exact))
        refuse(fmt::format("a multiple of {} plus {} in dimension {}", factor, base, d));
      const std::string& symbol = formula->variables[0].name;
      const Binding& bound = symbols.try_emplace(symbol, Binding{std::llround(exact), &input}).first->second;
      if (bound.value != std::llround(exact))
        refuse(fmt::format("{} in dimension {}, to go with '{}'", (*formula)({bound.value}), d, bound.input->name));
      const auto range = ranges_.find(symbol);
      if (range == ranges_.end()) continue;
      if (bound.value < range->second.first)
        refuse(fmt::format("at least {} in dimension {}", (*formula)({range->second.first}), d));
      if (bound.value > range->second.second)
        refuse(fmt::format("at most {} in dimension {}", (*formula)({range->second.second}), d));
    }
  }

  std::map<std::string, std::pair<std::int64_t, std::int64_t>> ranges_;
  std::vector<Guard> guards_;
};

}  // namespace fulmen::detail::pt2
