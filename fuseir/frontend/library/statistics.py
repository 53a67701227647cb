from fuseir.frontend.library.table import Table

table = Table("")
