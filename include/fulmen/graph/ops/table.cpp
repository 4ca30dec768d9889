#include <initializer_list>
#include <string>

#include <fulmen/graph/ops/activations.hpp>
#include <fulmen/graph/ops/complex.hpp>
#include <fulmen/graph/ops/convolution.hpp>
#include <fulmen/graph/ops/host.hpp>
#include <fulmen/graph/ops/indexing.hpp>
#include <fulmen/graph/ops/losses.hpp>
#include <fulmen/graph/ops/movement.hpp>
#include <fulmen/graph/ops/norms.hpp>
#include <fulmen/graph/ops/products.hpp>
#include <fulmen/graph/ops/resampling.hpp>
#include <fulmen/graph/ops/table.hpp>
#include <fulmen/graph/ops/views.hpp>

namespace fulmen::detail::graph {

static Table table_of(std::initializer_list<Rows (*)()> kinds) {
  Table table;
  for (const auto rows : kinds) {
    for (const Row& row : rows()) table.emplace(row.name, row);
  }
  return table;
}

const Table& operations() {
  static const Table table =
      table_of({ops::activations, ops::arithmetic, ops::convolutions, ops::draws, ops::fourier_transforms,
                ops::host_operations, ops::indexing, ops::losses, ops::movement, ops::norms, ops::pooling,
                ops::predicates, ops::products, ops::reductions, ops::resampling, ops::views});
  return table;
}

const Table& complex_operations() {
  static const Table table = table_of({ops::complex_rules});
  return table;
}

/// An operation's short name, without the underscore of one that works in place.
std::string_view plain_name(const c10::OperatorHandle& op) {
  const std::string_view name = short_name(op);
  return name.substr(0, name.size() - (name.ends_with('_') ? 1 : 0));
}

[[gnu::noinline]] Row row_of(const c10::OperatorHandle& op, const Table& table) {
  auto found = table.find(std::string{plain_name(op)} + '.' + op.operator_name().overload_name);
  if (found == table.end()) found = table.find(plain_name(op));
  return found != table.end() ? found->second : Row{"", op.hasTag(at::Tag::pointwise) ? ops::broadcast : nullptr};
}

}  // namespace fulmen::detail::graph
