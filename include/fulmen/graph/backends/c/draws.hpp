#pragma once

#include <string>

#include <fulmen/graph/backends/c/elementwise.hpp>
#include <fulmen/graph/ops/table.hpp>

namespace fulmen::detail::graph::c {

/// Fills a row with numbers of the distribution that one of LibTorch's operations draws from.
inline void write_draw(Kernel& kernel, const Invocation& draw, const View& row) {
  const Node call{.invocation = draw};
  const NamedArguments args{call};
  const auto number = [&](NamedArguments::Name name, double otherwise) {
    return args.has(name) ? args.real(name) : otherwise;
  };
  const auto scaled = [&](const std::string& standard, double shift, double scale) {
    const std::string x = converted(standard, c10::kFloat, row.type);
    return shift == 0 && scale == 1
               ? x
               : fmt::format("{} + {} * {}", literal(shift, row.type), literal(scale, row.type), x);
  };
  const std::string_view name = plain_name(draw.op);
  std::string drawn;
  if (name == "bernoulli") {
    drawn = fmt::format("({})($_uniform(generator) < {})", type_of(row.type).computed,
                        literal(args.real("p"), c10::kFloat));
  } else if (is_among(name, " rand rand_like uniform ")) {
    drawn = scaled("$_uniform(generator)", number("from", 0), number("to", 1) - number("from", 0));
  } else if (is_among(name, " normal randn randn_like ")) {
    drawn = scaled("$_normal(generator)", number("mean", 0), number("std", 1));
  } else {
    refuse("{} draws random numbers that the file cannot. Take them as a part of the batch", name_of(draw.op));
  }
  kernel.comment = name;
  kernel.will_write(row);
  kernel.parameters.push_back({"uint64_t*", "generator", "&state->generator"});
  kernel.code.loop(0, row.numel().value(), 1, [&](const Linear& i) { kernel.store(row, i, drawn); });
}

}  // namespace fulmen::detail::graph::c
