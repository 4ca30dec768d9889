#pragma once

// The updates of SGD, Adam and AdamW, as PyTorch defines them.

#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include <fulmen/graph/backends/c/kernel.hpp>

namespace fulmen::detail::graph::c {

struct UpdateRule {
  bool is_adam = false;
  bool nesterov = false;
  bool maximize = false;
  double penalty = 0;            ///< The share of the weight that is added to the gradient.
  double decay = 0;              ///< The same, apart from the moments.
  std::array<double, 2> keep{};  ///< SGD's momentum, or Adam's betas.
  double dampening = 0;
  double eps = 0;
};

/// The arguments of an update, as the caller spells them.
struct UpdateArguments {
  std::string weights, rate, count;
  std::vector<std::string> moments{};
};

inline void write_gradient_check(Kernel& kernel, const View& gradient) {
  kernel.checks = true;
  kernel.code.line("int spoils = 0;");
  each_element(kernel.code, {{gradient.numel().value(), {1}}}, Offsets(1), [&](const Offsets& place) {
    kernel.code.line("spoils |= $_spoils_{}({});", type_of(gradient.type).stored, kernel.at(gradient, place[0]));
  });
  kernel.code.line("return spoils;");
}

inline void write_update(Kernel& kernel, const View& gradient, const UpdateRule& rule,
                         const UpdateArguments& arguments) {
  Code& code = kernel.code;
  const std::string type{type_of(gradient.type).stored};
  const auto number = [&](double value) { return literal(value, gradient.type); };
  kernel.parameters.push_back({type + "* restrict", "weights", arguments.weights});
  for (std::size_t i = 0; i < arguments.moments.size(); ++i)
    kernel.parameters.push_back(
        {type + "* restrict", std::array{"first", "second", "largest"}.at(i), arguments.moments[i]});
  kernel.parameters.push_back({type, "rate", fmt::format("({}){}", type, arguments.rate)});
  if (rule.is_adam || (!arguments.moments.empty() && rule.dampening != 0))
    kernel.parameters.push_back({type, "count", fmt::format("({})({})", type, arguments.count)});

  if (rule.is_adam) {
    const auto correction = [&](std::size_t i) {
      return '-' + math_call("expm1", gradient.type, "count * " + number(std::log(rule.keep[i])));
    };
    code.line("const {} step = rate / {};", type, correction(0));
    code.line("const {} scale = 1 / {};", type, math_call("sqrt", gradient.type, correction(1)));
  } else if (!arguments.moments.empty() && rule.dampening != 0) {
    code.line("const {} share = count < 2 ? {} : {};", type, number(1), number(1 - rule.dampening));
  }
  each_element(code, {{gradient.numel().value(), {1}}}, Offsets(1), [&](const Offsets& place) {
    const std::string at = '[' + place[0].text() + ']';
    code.line("const {} slope = {}{}{};", type, rule.maximize ? "-" : "", kernel.at(gradient, place[0]),
              rule.penalty != 0 ? fmt::format(" + {} * weights{}", number(rule.penalty), at) : "");
    if (arguments.moments.empty()) return code.line("weights{} -= rate * slope;", at);  // NOLINT(*-void-value)
    std::string share = rule.dampening != 0 ? "share * " : "";
    if (rule.is_adam) share = number(1 - rule.keep[0]) + " * ";
    code.line("first{0} = {1} * first{0} + {2}slope;", at, number(rule.keep[0]), share);
    if (!rule.is_adam) {
      code.line("weights{} -= rate * {};", at,
                rule.nesterov ? fmt::format("(slope + {} * first{})", number(rule.keep[0]), at) : "first" + at);
      return;
    }
    code.line("second{0} = {1} * second{0} + {2} * slope * slope;", at, number(rule.keep[1]), number(1 - rule.keep[1]));
    const bool has_largest = arguments.moments.size() == 3;
    if (has_largest) code.line("largest{0} = largest{0} < second{0} ? second{0} : largest{0};", at);
    if (rule.decay != 0) code.line("weights{} *= 1 - rate * {};", at, number(rule.decay));
    code.line("weights{0} -= step * first{0} / ({1}({2}{0}) * scale + {3});", at,
              gradient.type == c10::kFloat ? "$_root" : "sqrt", has_largest ? "largest" : "second", number(rule.eps));
  });
}

}  // namespace fulmen::detail::graph::c
