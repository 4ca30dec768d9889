#pragma once

#include <cstddef>
#include <cstdio>

namespace fulmen::detail {

/// Whether the stream leads to a terminal on which a line can be drawn over.
bool is_terminal(std::FILE* stream);

/// The columns of the stream's terminal, or 0 if it does not tell.
std::size_t terminal_columns(std::FILE* stream);

}  // namespace fulmen::detail
