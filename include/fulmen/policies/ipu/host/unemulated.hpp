#pragma once

#include <set>
#include <string>

#include <fulmen/policies/ipu/options.hpp>

namespace fulmen::detail::ipu {

/// Warns of each option that changes results on an IPU and not here, unless it is among those already `said`.
void warn_of_unemulated(const Options& options, std::set<std::string>& said);

void check_one_process(const Options& training);

}  // namespace fulmen::detail::ipu
