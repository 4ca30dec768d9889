#pragma once

namespace fulmen::detail {

/// The one door through which the library reaches what its classes keep from users.
struct Inside {
  static auto& loan(auto& borrower) { return borrower.loan_.value; }
  static auto& parts(auto& owner) { return owner.parts_; }
  static auto& state(auto& run) { return run.state_; }
};

}  // namespace fulmen::detail
