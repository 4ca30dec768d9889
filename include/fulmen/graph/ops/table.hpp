#pragma once

// One row for each of LibTorch's operations that the engine knows more of than its schema says.

#include <string_view>
#include <unordered_map>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph {

using Table = std::unordered_map<std::string_view, Row>;

const Table& operations();
/// The rows for calls that have a complex argument or result.
const Table& complex_operations();

/// An operation's short name, without the underscore of one that works in place.
std::string_view plain_name(const c10::OperatorHandle& op);

/// An operation that the table lacks gets a row with no rule.
Row row_of(const c10::OperatorHandle& op, const Table& table = operations());

}  // namespace fulmen::detail::graph
