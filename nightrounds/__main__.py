from nightrounds.cli import main

main()
