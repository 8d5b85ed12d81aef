from cohort_engine.cli import main

main()
