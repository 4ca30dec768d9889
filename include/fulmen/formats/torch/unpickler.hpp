#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/pickle_op.hpp>

namespace fulmen::detail {

/// One value of a pickle. A call is only written down, never made.
struct PickleNode {
  enum class Kind : std::uint8_t { none, boolean, integer, number, text, list, dict, global, call, storage };

  Kind kind = Kind::none;
  std::int64_t bits = 0;  ///< Of a boolean, an integer or a number.
  std::string_view text;
  /// Other nodes: a list's elements, a dictionary's keys and values in turn, a global's module and name, a call's
  /// callee and arguments, or the description of a storage.
  std::vector<std::size_t> items;
};

/// Parses a pickle into nodes that point into its bytes. LibTorch's unpickler stops at Python's `OrderedDict`.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : input_{bytes} {
    for (std::uint64_t count = 0; count < max_header_values; ++count) {
      const auto op = static_cast<PickleOp>(input_.number(1));
      if (op == PickleOp::stop) return;
      apply(op);
    }
    file_failure("its pickle is above the limit of 8 million operations");
  }

  /// The bytes that follow the pickle.
  [[nodiscard]] std::string_view rest() const { return input_.rest(); }
  [[nodiscard]] const std::vector<PickleNode>& nodes() const { return nodes_; }
  [[nodiscard]] const PickleNode& root() const { return nodes_[top()]; }

  [[nodiscard]] const PickleNode& item(const PickleNode& node, std::size_t index) const {
    if (index >= node.items.size()) malformed();
    return nodes_[node.items[index]];
  }

  [[noreturn]] static void malformed() { damaged("its pickle is malformed"); }

 private:
  using Kind = PickleNode::Kind;
  using Items = std::vector<std::size_t>;

  // clang-format off
  void apply(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case proto:                                input_.take(1); return;
      case frame:                                input_.take(8); return;
      case mark:                                 marks_.push_back(stack_.size()); return;
      case pop: case build:                      take(1); return;  // an object's attributes are of no use to us
      case pop_mark:                             take_marked(); return;
      case none:                                 push(Kind::none); return;
      case newtrue: case newfalse:               push(Kind::boolean).bits = op == newtrue ? 1 : 0; return;
      case binint1:                              push(Kind::integer).bits = unsigned_number(1); return;
      case binint2:                              push(Kind::integer).bits = unsigned_number(2); return;
      case binint:                               push_signed(4); return;
      case int_text:                             push_decimal(input_.line()); return;
      case long1:                                push_signed(input_.number(1)); return;
      case long4:                                push_signed(input_.number(4)); return;
      case binfloat:                             push(Kind::number).bits = big_endian_number(); return;
      case short_binunicode: case short_binbytes:
      case short_binstring:                      push_text(input_.take(input_.number(1))); return;
      case binunicode: case binbytes:
      case binstring:                            push_text(input_.take(input_.number(4))); return;
      case bytearray8:                           push_text(input_.take(input_.number(8))); return;
      case empty_list: case empty_tuple: case empty_set: push(Kind::list); return;
      case tuple1:                               push(Kind::list, take(1)); return;
      case tuple2:                               push(Kind::list, take(2)); return;
      case tuple3:                               push(Kind::list, take(3)); return;
      case tuple: case frozenset:                push(Kind::list, take_marked()); return;
      case append:                               extend(Kind::list, take(1)); return;
      case appends: case additems:               extend(Kind::list, take_marked()); return;
      case empty_dict:                           push(Kind::dict); return;
      case setitem:                              extend(Kind::dict, take(2)); return;
      case setitems:                             extend(Kind::dict, take_marked()); return;
      case global:                               push_text(input_.line()); push_text(input_.line()); [[fallthrough]];
      case stack_global:                         push(Kind::global, take(2)); return;
      case reduce: case newobj:                  push(Kind::call, take(2)); return;
      case newobj_ex:                            push(Kind::call, take(3)); return;
      case binpersid:                            push(Kind::storage, take(1)); return;
      case binput:                               remember(input_.number(1)); return;
      case long_binput:                          remember(input_.number(4)); return;
      case memoize:                              remember(memo_.size()); return;
      case binget:                               recall(input_.number(1)); return;
      case long_binget:                          recall(input_.number(4)); return;
      default: file_failure("its pickle has the unsupported operation " + std::to_string(static_cast<int>(op)));
    }
  }
  // clang-format on

  std::int64_t unsigned_number(std::size_t width) { return static_cast<std::int64_t>(input_.number(width)); }

  std::int64_t big_endian_number() {
    std::uint64_t bits = 0;
    for (int i = 0; i < 8; ++i) bits = (bits << 8) | input_.number(1);
    return static_cast<std::int64_t>(bits);
  }

  PickleNode& push(Kind kind, Items items = {}) {
    stack_.push_back(nodes_.size());
    nodes_.push_back({.kind = kind, .bits = 0, .text = {}, .items = std::move(items)});
    return nodes_.back();
  }

  void push_text(std::string_view text) { push(Kind::text).text = text; }

  /// How Python 2 wrote an integer of more than 32 bits.
  void push_decimal(std::string_view digits) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), push(Kind::integer).bits);
    if (error != std::errc{} || end != digits.data() + digits.size()) malformed();
  }

  void push_signed(std::uint64_t width) {
    if (width > 8) {  // no State can hold it
      input_.take(width);
      push(Kind::none);
    } else {
      const std::uint64_t sign = width == 0 ? 0 : std::uint64_t{1} << ((8 * width) - 1);
      push(Kind::integer).bits = static_cast<std::int64_t>((input_.number(width) ^ sign) - sign);
    }
  }

  [[nodiscard]] std::size_t top() const {
    if (stack_.empty()) malformed();
    return stack_.back();
  }

  Items take(std::size_t count) {
    if (count > stack_.size()) malformed();
    Items taken(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return taken;
  }

  Items take_marked() {
    if (marks_.empty() || marks_.back() > stack_.size()) malformed();
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return take(count);
  }

  void extend(Kind kind, const Items& items) {
    PickleNode& node = nodes_[top()];
    if (node.kind == Kind::call) {  // an object that is filled like a list or dictionary is read as one
      node.kind = kind;
      node.items.clear();
    }
    if (node.kind != kind) malformed();
    for (const std::size_t item : items) node.items.push_back(item);
  }

  void remember(std::uint64_t slot) {
    if (slot == 1 && memo_.empty()) memo_.push_back(top());  // Python 2 counts from 1
    if (slot > memo_.size()) malformed();
    if (slot == memo_.size()) memo_.push_back(0);
    memo_[slot] = top();
  }

  void recall(std::uint64_t slot) {
    if (slot >= memo_.size()) malformed();
    stack_.push_back(memo_[slot]);
  }

  ByteCursor input_;
  std::vector<PickleNode> nodes_;
  Items stack_;
  Items marks_;
  Items memo_;
};

}  // namespace fulmen::detail
