#pragma once

#include <string>

#include <fulmen/base/text.hpp>

namespace fulmen::detail {

/// Which run a checkpoint belongs to. It lasts through resumes.
struct RunId {
  std::string name = unique_name();  ///< Empty for a file that does not tell, such as Lightning's.
  bool follows_unnamed = false;      ///< The run goes on from such a file.
};

}  // namespace fulmen::detail
