from fedvambn.cli import main

main()
