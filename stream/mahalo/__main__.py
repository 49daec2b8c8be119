from mahalo.cli import main

main()
