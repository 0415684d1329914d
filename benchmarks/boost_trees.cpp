// Boost Graph's random_spanning_tree behind a C interface, for tree_samplers.py to time.

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/random_spanning_tree.hpp>
#include <boost/random/mersenne_twister.hpp>
#include <boost/version.hpp>
#include <vector>

// Boost's fastest layout, with an arc each way for every edge and its weight as the property.
using Node = unsigned;
using Graph = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, double,
                                                 boost::no_property, Node, Node>;

extern "C" {

int version() { return BOOST_VERSION; }

Graph *make_graph(int nodes, int edges, const int *ends, const double *weights) {
  std::vector<std::pair<Node, Node>> arcs;
  std::vector<double> twice;
  for (int i = 0; i < 2 * edges; ++i) {
    arcs.emplace_back(ends[i], ends[i ^ 1]);
    twice.push_back(weights[i / 2]);
  }
  return new Graph(boost::edges_are_unsorted_multi_pass, arcs.begin(), arcs.end(), twice.begin(),
                   nodes);
}

// The result depends on every tree, so that none can be optimised away.
size_t draw_trees(const Graph *graph, bool weighted, int root, int count, int seed) {
  boost::mt19937 generator(seed);
  std::vector<Node> parents(num_vertices(*graph));
  auto options = boost::predecessor_map(parents.data());
  Node start = root;
  size_t check = 0;
  for (int tree = 0; tree < count; ++tree) {
    if (weighted) {
      auto weights = get(boost::edge_bundle, *graph);
      random_spanning_tree(*graph, generator, options.root_vertex(start).weight_map(weights));
    } else {
      random_spanning_tree(*graph, generator, options.root_vertex(start));
    }
    check += parents[tree % parents.size()];
  }
  return check;
}
}
