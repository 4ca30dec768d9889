#pragma once

// A group of primitives, ready to run. `LateSizes` writes to its numbers, so it must not move, and needs `prepare`
// whenever those have changed.

#include <cstddef>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include <fulmen/graph/backends/cpu/loop_task.hpp>
#include <fulmen/graph/backends/cpu/product.hpp>

namespace fulmen::detail::graph::cpu {

/// A view with the numbers of the present step. The strides count elements.
struct PlacedView {
  Place place;
  c10::SmallVector<Index, 6> sizes, strides;

  void bind(const View& view, const TaskContext& context) {
    context.memory.locate(place, view, context.late);
    sizes.resize(view.dim());
    strides.resize(view.dim());
    for (std::size_t d = 0; d < view.dim(); ++d) {
      context.late.bind(sizes[d], view.sizes[d]);
      context.late.bind(strides[d], view.sizes[d] == 1 ? 1 : view.strides[d]);
    }
  }
};

class ProductTask {
 public:
  ProductTask(const Group& group, const TaskContext& context)
      : kernels_{kernels_for(group.head().type())},
        primitive_{group.head().primitive},
        row_dims_{group.head().row_dims},
        epilogue_{loops_of(std::span{group.nodes}.subspan(1), context)} {
    const auto in_batches = [](View view) {
      while (view.dim() < 4) view = view.unsqueezed(0);
      return view;
    };
    const Node& node = group.head();
    a_.bind(primitive_ == Primitive::matmul ? in_batches(node.reads[0]) : node.reads[0], context);
    b_.bind(in_batches(node.reads[1]), context);
    c_.bind(in_batches(node.writes[0]), context);
  }

  void prepare() {
    const auto matrix = [](const PlacedView& view) {
      return Matrix{view.place, view.strides[2], view.strides[3], {view.strides[0], view.strides[1]}};
    };
    ProductOperands operands{c_.sizes[2], c_.sizes[3], b_.sizes[2], {c_.sizes[0], c_.sizes[1]},
                             {a_.place},  matrix(b_),  matrix(c_),  primitive_};
    if (primitive_ == Primitive::matmul) {
      operands.a = matrix(a_);
    } else {
      operands.a_rows = list_offsets(rows_, 0, row_dims_);
      operands.a_steps =
          list_offsets(steps_, row_dims_, a_.sizes.size() - (primitive_ == Primitive::window_channels ? 1 : 0));
    }
    product_.emplace(kernels_, operands, epilogue_);
  }

  void run(Addresses addresses) const { product_->run(addresses); }

 private:
  /// Lists the offset of each element in the windows' dimensions from `first` up to `end`.
  const Index* list_offsets(std::vector<Index>& offsets, std::size_t first, std::size_t end) const {
    offsets.assign(1, 0);
    for (std::size_t d = end; d-- > first;) {
      const std::size_t inner = offsets.size();
      offsets.resize(inner * static_cast<std::size_t>(a_.sizes[d]));
      for (std::size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + a_.strides[d];
    }
    return offsets.data();
  }

  const ElementKernels& kernels_;
  Primitive primitive_;
  std::size_t row_dims_;
  std::vector<Loop> epilogue_;
  PlacedView a_, b_, c_;
  std::vector<Index> rows_, steps_;
  std::optional<Product> product_;
};

class IndexingTask {
 public:
  IndexingTask(const Node& node, const TaskContext& context)
      : kernel_{kernels_for(node.type()).indexing[static_cast<std::size_t>(node.primitive)]},
        options_{node.indices},
        item_bytes_{node.writes[0].item_bytes()} {
    const auto in_batches = [](const View& view) { return view.dim() == 2 ? view.unsqueezed(0) : view; };
    out_.bind(in_batches(node.writes[0]), context);
    values_.bind(in_batches(node.reads[0]), context);
    indices_.bind(node.reads[1], context);
  }

  void prepare() const {}

  void run(Addresses addresses) const {
    for (Index item = 0; item < out_.sizes[0]; ++item) {
      const auto matrix = [&](const PlacedView& view) {
        return Dense{view.place.in(addresses) + (item * view.strides[0] * item_bytes_), view.sizes[1], view.sizes[2]};
      };
      kernel_(matrix(out_), matrix(values_), reinterpret_cast<const Index*>(indices_.place.in(addresses)), options_);
    }
  }

 private:
  IndexKernel kernel_;
  IndexOptions options_;
  Index item_bytes_;
  PlacedView out_, values_, indices_;
};

/// Runs one of Winograd's transforms.
class SquaresTask {
 public:
  SquaresTask(const Node& node, const TaskContext& context)
      : kernel_{kernels_for(node.type()).squares[static_cast<std::size_t>(node.primitive)]},
        item_bytes_{node.writes[0].item_bytes()} {
    out_.bind(node.writes[0], context);
    in_.bind(node.reads[0], context);
  }

  void prepare() const {}

  void run(Addresses addresses) const {
    const auto& sizes = in_.sizes;
    const Index lines = sizes[2] * sizes[3];
    in_parallel(lines, threads_for(lines * sizes[4] * sizes[5] * 50), [&](Index first, Index end) {
      for (Index line = first; line < end; ++line) {
        const auto squares = [&](const PlacedView& view) {
          const auto bytes = [&](std::size_t d) { return view.strides[d] * item_bytes_; };
          return Squares{view.place.in(addresses) + (line / sizes[3] * bytes(2)) + (line % sizes[3] * bytes(3)),
                         bytes(0), bytes(1), bytes(4)};
        };
        kernel_(squares(out_), squares(in_), sizes[4], sizes[5]);
      }
    });
  }

 private:
  SquaresKernel kernel_;
  Index item_bytes_;
  PlacedView out_, in_;
};

class Task {
 public:
  Task(const Group& group, const TaskContext& context) : kind_{kind_for(group, context)} { prepare(); }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  void prepare() {
    std::visit([](auto& own) { own.prepare(); }, kind_);
  }
  void run(Addresses addresses) const {
    std::visit([&](const auto& own) { own.run(addresses); }, kind_);
  }

 private:
  using Kind = std::variant<LoopTask, ProductTask, IndexingTask, SquaresTask>;

  static Kind kind_for(const Group& group, const TaskContext& context) {
    const Form form = group.head().form();
    if (is_product(form)) return Kind{std::in_place_type<ProductTask>, group, context};
    if (form == Form::indexing) return Kind{std::in_place_type<IndexingTask>, group.head(), context};
    if (form == Form::squares) return Kind{std::in_place_type<SquaresTask>, group.head(), context};
    return Kind{std::in_place_type<LoopTask>, group, context};
  }

  Kind kind_;
};

}  // namespace fulmen::detail::graph::cpu
