"""Loop passes for a GPU's grid of threads. `fuseir.loop_ir.grids` defines their terms."""
