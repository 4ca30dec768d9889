#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/kernels/product.hpp>
#include <fulmen/graph/run/library_call.hpp>

namespace fulmen::detail::graph {

/// A stage, ready to run.
class Task {
 public:
  std::vector<std::size_t> last_uses;  ///< The adopted regions that nothing needs after it.

  /// `updates` has an entry for each gradient.
  Task(Stage stage, const Graph& graph, Memory& memory, const Kernels& kernels, std::span<const Update> updates)
      : rows_{stage.rows} {
    Index widest = 0;
    for (Node& node : stage.nodes) {
      if (node.kind == Node::Kind::library) {
        call_ = std::make_unique<LibraryCall>(std::move(node), graph, memory);
      } else if (node.kind == Node::Kind::product) {
        product_ = std::make_unique<Product>(product_of(node, memory, kernels));
      } else if (node.kind == Node::Kind::routine) {
        routine_ = std::move(node.routine);
        for (const View& view : operands_of(node)) routine_.places.push_back(memory.place_of(view));
      } else {
        Index elements = 1;
        for (const Axis& axis : node.loop.axes) elements *= axis.size;
        widest = std::max(widest, elements);
        work_ += elements;
        for (const View& view : operands_of(node)) node.loop.places.push_back(memory.place_of(view));
        if (node.kind == Node::Kind::update) node.loop.update = &updates[node.gradient];
        loops_.push_back(std::move(node.loop));
      }
    }
    if (product_) product_->fuse(std::exchange(loops_, {}));
    is_one_chunk_ = widest <= 2 * chunk_elements;
    chunk_rows_ = is_one_chunk_ || loops_.size() == 1 ? rows_ : divide_up(chunk_elements * rows_, widest);
    if (chunk_rows_ > 16) chunk_rows_ = round_up(chunk_rows_, 16);  // whole vectors, if a row is one element
  }

  void run(Memory& memory, std::span<const StepNumber> numbers, c10::Stack& stack) const {
    const Addresses addresses = memory.addresses();
    if (product_) {
      product_->run(addresses);
    } else if (call_) {
      call_->run(memory, numbers, stack);
    } else if (routine_.run != nullptr) {
      routine_.run(routine_, addresses);
    } else if (is_one_chunk_) {
      for (const Loop& loop : loops_) loop.run(addresses, 0, loop.axes.front().size);
    } else {
      share_out(rows_, threads_for(work_), [&](Index first, Index end) { run_rows(addresses, first, end); });
    }
    for (const std::size_t region : last_uses) memory.drop(region);
  }

 private:
  static constexpr Index chunk_elements = 2048;  // a few operands of this size fit the first cache

  static Product product_of(const Node& node, const Memory& memory, const Kernels& kernels) {
    const auto in_four = [](View view) {
      while (view.dim() < 4) view = view.unsqueezed(0);
      return view;
    };
    const auto matrix = [&](const View& given) {
      const View view = in_four(given);
      const auto stride = [&](std::size_t d) { return view.sizes[d] == 1 ? 1 : view.strides[d]; };
      return Matrix{memory.place_of(view), stride(2), stride(3), {view.strides[0], view.strides[1]}};
    };
    const Sizes sizes = in_four(node.writes[0]).sizes;
    const Product::Shape shape{sizes[2], sizes[3], node.reads[0].sizes.back(), {sizes[0], sizes[1]}};
    return {kernels, shape, matrix(node.reads[0]), matrix(node.reads[1]), matrix(node.writes[0])};
  }

  void run_rows(Addresses addresses, Index first, Index end) const {
    for (; first < end; first += chunk_rows_) {
      for (const Loop& loop : loops_) {
        const Index turns = loop.axes.front().size / rows_;
        loop.run(addresses, first * turns, std::min(chunk_rows_, end - first) * turns);
      }
    }
  }

  std::unique_ptr<Product> product_;
  std::unique_ptr<LibraryCall> call_;
  Routine routine_;
  std::vector<Loop> loops_;
  Index rows_;
  Index chunk_rows_ = 1;
  Index work_ = 0;
  bool is_one_chunk_ = true;
};

}  // namespace fulmen::detail::graph
