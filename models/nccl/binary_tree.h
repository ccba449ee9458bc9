#pragma once

namespace gradwire::nccl {

// A node's parent in one of NCCL's two trees over `count` nodes, or -1 for the root. The leaves of tree 0 are the
// inner nodes of tree 1, so together they load every node alike. For eight nodes, tree 0 is:
//
//   0 -- 4 -+- 2 -+- 1
//           |     +- 3
//           +- 6 -+- 5
//                 +- 7
int tree_parent(int tree, int node, int count);

}  // namespace gradwire::nccl
