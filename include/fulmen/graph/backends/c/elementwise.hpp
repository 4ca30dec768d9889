#pragma once

// Elementwise primitives as expressions, and runs of them as one loop.

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <fulmen/graph/backends/c/kernel.hpp>

namespace fulmen::detail::graph::c {

/// A primitive as a C expression in `{0}`, `{1}` and `{2}`. Empty if C has no such primitive in this type.
inline std::string pattern_for(Primitive primitive, c10::ScalarType type) {  // NOLINT(misc-no-recursion)
  using enum Primitive;
  const bool is_real = c10::isFloatingType(type);
  const auto choice = [&](std::string_view condition, std::string_view a, std::string_view b) {
    return fmt::format(fmt::runtime(type == c10::kFloat ? "$_select({}, {}, {})" : "({}) ? {} : {}"), condition, a, b);
  };
  const std::string zero = literal(0, type);
  switch (primitive) {
      // clang-format off
    case add: return "{0} + {1}";
    case subtract: return "{0} - {1}";
    case multiply: return "{0} * {1}";
    case divide: return is_real ? "{0} / {1}" : choice("{1} == 0", "0", "{0} / {1}");
    case equal: return "{0} == {1}";
    case not_equal: return "{0} != {1}";
    case less: return "{0} < {1}";
    case less_equal: return "{0} <= {1}";
    case logical_and: return "{0} & {1}";
    case logical_or: return "{0} | {1}";
    case logical_not: return "!{0}";
    case select: return choice("{0}", "{1}", "{2}");
    case maximum: return choice(is_real ? "({0} > {1}) | ({0} != {0})" : "{0} > {1}", "{0}", "{1}");
    case minimum: return choice(is_real ? "({0} < {1}) | ({0} != {0})" : "{0} < {1}", "{0}", "{1}");
    case relu: return choice("{0} < " + zero, zero, "{0}");
    case abs: return is_real ? math_call("fabs", type, "{0}") : choice("{0} < 0", "-{0}", "{0}");
    case sign: return fmt::format("({0})(({{0}} > {1}) - ({{0}} < {1}))", type_of(type).computed, zero);
    case round: return is_real ? math_call("rint", type, "{0}") : "";
    // clang-format on
    default:
      break;
  }
  const std::string_view name = info_of(primitive).name;
  if (type == c10::kFloat && is_among(name, " exp expm1 tanh ")) return fmt::format("$_{}({{0}})", name);
  constexpr std::string_view in_library =
      " acos asin atan atan2 atanh ceil cos cosh erf exp expm1 floor fmod hypot log log1p pow sin sinh sqrt tan tanh ";
  return is_real && is_among(name, in_library)
             ? math_call(name, type, info_of(primitive).operands == 1 ? "{0}" : "{0}, {1}")
             : "";
}

/// A primitive as a C expression in the operands `x`.
inline std::string applied(Primitive primitive, c10::ScalarType type, std::vector<std::string> x) {
  x.resize(3);
  std::string text = fmt::format(fmt::runtime(pattern_for(primitive, type)), x[0], x[1], x[2]);
  return type == c10::kByte && info_of(primitive).form == Form::arithmetic ? fmt::format("(uint8_t)({})", text) : text;
}

inline std::string converted(const std::string& x, c10::ScalarType from, c10::ScalarType to) {
  if (from == to) return x;
  if (to == c10::kBool) return fmt::format("{} != {}", x, literal(0, from));
  return fmt::format("({}){}{}", type_of(to).stored, to == c10::kByte && c10::isFloatingType(from) ? "(int64_t)" : "",
                     x);
}

/// Nodes of one shape, which pass their elements on in variables.
class ElementLoop {
 public:
  explicit ElementLoop(std::span<const std::size_t> regions) : regions_{regions} {}

  static bool takes(const Node& node) {
    return is_elementwise(node.form()) || node.form() == Form::copy || node.form() == Form::iota;
  }

  /// Adds a node to the loop. False if the node must wait until the loop has ended.
  bool join(const Node& node) {
    if (!takes(node)) return false;
    std::vector<Index> shape;
    for (const Index size : node.writes[0].sizes.values()) {
      if (size != 1) shape.push_back(size);
    }
    if (!steps_.empty() && shape != shape_) return false;
    std::vector<Access> own{access_of(node.writes[0], node.writes[0], /*is_written=*/true)};
    for (const View& view : node.reads) own.push_back(access_of(view, node.writes[0], /*is_written=*/false));
    for (const Access& access : own) {
      if (std::ranges::any_of(accesses_, [&](const Access& other) { return clash(access, other); })) return false;
    }
    shape_ = shape;
    steps_.push_back({&node, accesses_.size()});
    accesses_.insert(accesses_.end(), own.begin(), own.end());
    return true;
  }

  /// `is_needed` tells the values that must be in memory afterwards.
  void write(Kernel& kernel, c10::function_ref<bool(std::size_t)> is_needed) const {
    for (const Step& step : steps_) {
      if (is_needed(step.node->writes[0].value)) kernel.will_write(step.node->writes[0]);
    }
    Axes axes;
    for (std::size_t d = 0; d < shape_.size(); ++d) {
      Axis& axis = axes.emplace_back(Axis{shape_[d]});
      for (const Access& access : accesses_) axis.strides.push_back(access.strides[d]);
    }
    each_element(
        kernel.code, simplified(axes, steps_.back().first_access), Offsets(accesses_.size()),
        [&](const Offsets& place) {
          std::map<std::size_t, std::string> made;  // by value
          int variables = 0;
          const auto named = [&](const std::string& expression, c10::ScalarType type) {
            kernel.code.line("const {} x{} = {};", type_of(type).computed, variables, expression);
            return fmt::format("x{}", variables++);
          };
          for (const auto& [node, first] : steps_) {
            std::vector<std::string> x;
            for (const View& view : node->reads) {
              const std::string element =
                  made.contains(view.value) ? made[view.value] : kernel.at(view, place[first + 1 + x.size()]);
              // In a variable of its own, no compiler warns that a comparison of integers has only one answer.
              const bool stays =
                  c10::isFloatingType(view.type) || (made.contains(view.value) && node->form() != Form::comparison);
              x.push_back(stays ? element : named(view.type == c10::kBool ? element + " != 0" : element, view.type));
            }
            const View& out = node->writes[0];
            const std::string result = made[out.value] = named(expression_for(*node, x, place[first]), out.type);
            if (is_needed(out.value)) kernel.store(out, place[first], result);
          }
        });
  }

 private:
  struct Access {
    std::size_t region;
    Index offset;
    std::vector<Index> strides;
    bool is_written;
  };
  struct Step {
    const Node* node;
    std::size_t first_access;  // of its result. Those of its operands follow.
  };

  [[nodiscard]] Access access_of(const View& view, const View& out, bool is_written) const {
    Access access{regions_[view.value], view.offset.value(), {}, is_written};
    const View wide = view.expanded(out.sizes);
    for (std::size_t d = 0; d < out.dim(); ++d) {
      if (out.sizes[d] != 1) access.strides.push_back(wide.strides[d].value());
    }
    return access;
  }

  static bool clash(const Access& a, const Access& b) {
    return a.region == b.region && (a.is_written || b.is_written) && (a.offset != b.offset || a.strides != b.strides);
  }

  static std::string expression_for(const Node& node, const std::vector<std::string>& x, const Linear& index) {
    if (node.primitive == Primitive::iota) return fmt::format("({})({})", type_of(node.type()).computed, index.text());
    return node.primitive == Primitive::copy ? converted(x[0], node.reads[0].type, node.type())
                                             : applied(node.primitive, node.type(), x);
  }

  std::span<const std::size_t> regions_;
  std::vector<Index> shape_;
  std::vector<Step> steps_;
  std::vector<Access> accesses_;
};

}  // namespace fulmen::detail::graph::c
