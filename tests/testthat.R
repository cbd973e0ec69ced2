library(testthat)
library(confounded)

test_check("confounded")
