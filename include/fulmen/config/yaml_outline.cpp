#include <algorithm>

#include <fmt/format.h>

#include <fulmen/config/yaml_outline.hpp>

namespace fulmen::detail::config {

namespace {

/// A few aliases could stand for billions of values.
constexpr std::uint64_t max_expanded_bytes = 8 << 20;

/// Of lists, sections and merges within each other, also through aliases.
constexpr int max_depth = 100;

}  // namespace

void YamlOutline::OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                           const std::string& text) {
  first_value = first_value.value_or(last_place = mark);
  open(mark, tag, anchor);
  bytes_ += text.size();
  close();
}

void YamlOutline::OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) {
  open(mark, "", anchor);
  close();
}

void YamlOutline::OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                                  YAML::EmitterStyle::value /*style*/) {
  open(mark, tag, anchor);
}

void YamlOutline::OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                             YAML::EmitterStyle::value /*style*/) {
  open(mark, tag, anchor);
}

void YamlOutline::OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) {
  const auto found = anchored_.find(anchor);
  if (found == anchored_.end()) throw Refusal{mark, "an alias stands within its own anchor. Write the value out"};
  aliased_.insert(found->second.mark.pos);
  bytes_ += found->second.bytes;
  add_to_parent(mark, found->second.depth);
  if (bytes_ > max_expanded_bytes)
    throw Refusal{mark, fmt::format("its aliases stand for over {} bytes. Use fewer", max_expanded_bytes)};
}

void YamlOutline::open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
  constexpr std::uint64_t bytes_around_a_value = 4;
  // Such a tag, as in `!include other.yaml`, asks for something else than the text that follows it. It may be a
  // password.
  if (tag.size() > 1 && tag.starts_with('!'))
    throw Refusal{mark, "a tag such as !include is not read. Write the value itself, or quote it"};
  open_.push_back({anchor, mark, 0, bytes_});
  bytes_ += bytes_around_a_value;
}

void YamlOutline::close() {
  Value value = open_.back();
  open_.pop_back();
  value.bytes = bytes_ - value.bytes;
  if (value.anchor != YAML::NullAnchor) anchored_[value.anchor] = value;
  add_to_parent(value.mark, value.depth);
}

void YamlOutline::add_to_parent(const YAML::Mark& mark, int depth) {
  if (depth > max_depth)
    throw Refusal{mark, fmt::format("values are nested over {} deep. Use fewer levels", max_depth)};
  if (!open_.empty()) open_.back().depth = std::max(open_.back().depth, depth + 1);
}

}  // namespace fulmen::detail::config
