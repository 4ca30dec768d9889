#pragma once

#include <string>

namespace fulmen::detail {

/// Hexadecimal digits that no other call or process gives.
std::string unique_name();

/// Which run a checkpoint belongs to. It lasts through resumes.
struct RunId {
  std::string name = unique_name();  ///< Empty for a file that does not tell, such as Lightning's.
  bool follows_unnamed = false;      ///< The run goes on from such a file.
};

}  // namespace fulmen::detail
